"""The webhooks that the plugin has registered, and the redelivery of what they failed to deliver."""

import re
import sys
from datetime import datetime
from pathlib import Path

import msgspec
import trio

from gatepost.daemon.home import write_private
from gatepost.plugin import NotStarted, OutcomeUnknown, ToolError, WebhookRegistration

from .api import Api
from .resources import REPO_PATTERN

_EVENTS = ["issues", "issue_comment", "pull_request", "pull_request_review", "pull_request_review_comment"]
_REDELIVERABLE_SECONDS = 3 * 86_400
_SECOND_LOOK_SECONDS = 60
_MOST_PAGES = 200


class _Config(msgspec.Struct):
    url: str = ""


class _Hook(msgspec.Struct):
    id: int
    config: _Config


class _Attempt(msgspec.Struct):
    id: int
    guid: str
    event: str
    status_code: int
    delivered_at: datetime
    redelivery: bool

    @property
    def is_final(self) -> bool:
        """A first 4xx may be a proxy's, while the hub was away. One to a redelivery is the hub's own refusal."""
        refused = self.redelivery and self.status_code // 100 == 4 and self.status_code not in (408, 429)
        return refused or self.status_code // 100 == 2


class Hooks:
    def __init__(self, api: Api, data_folder: Path) -> None:
        self._api = api
        self._file = data_folder / "webhooks.json"
        self._registering = trio.Lock()
        self._online = trio.Event()

    def _known(self) -> dict[str, int]:
        """The id of each repository's hook."""
        return msgspec.json.decode(self._file.read_bytes(), type=dict[str, int]) if self._file.exists() else {}

    async def register(self, wanted: WebhookRegistration) -> None:
        """Updates the hook that has this URL, or that we made before, and else creates one."""
        if not re.fullmatch(REPO_PATTERN, wanted.repo):
            raise ToolError(f"{wanted.repo!r} is not a repository's OWNER/NAME.")
        repo = wanted.repo.lower()
        path = f"/repos/{wanted.repo}/hooks"
        config = {"url": wanted.url, "secret": wanted.secret, "content_type": "json", "insecure_ssl": "0"}
        async with self._registering:
            known = self._known()
            hooks = [hook async for page in self._api.pages(path, {}, list[_Hook], _MOST_PAGES) for hook in page]
            ours = [hook for hook in hooks if hook.config.url == wanted.url]
            ours += [hook for hook in hooks if hook.id == known.get(repo)]
            if ours:  # Its events stay as its owner may have chosen them.
                answer = await self._api.write("PATCH", f"{path}/{ours[0].id}", {"config": config, "active": True})
            else:
                answer = await self._api.write("POST", path, {"name": "web", "config": config, "events": _EVENTS})
            write_private(self._file, msgspec.json.encode(known | {repo: answer.read(_Hook).id}))

    def note_online(self) -> None:
        self._online.set()

    async def serve_redelivery(self) -> None:
        """Looks when the device returns, and again later: a delivery that was failing just then is listed late."""
        looks = 0
        while True:
            with trio.move_on_after(_SECOND_LOOK_SECONDS if looks else float("inf")):
                await self._online.wait()
                self._online, looks = trio.Event(), 2
            finished = [await self._catch_up(repo, hook) for repo, hook in self._known().items()]
            if all(finished):
                looks -= 1

    async def _catch_up(self, repo: str, hook: int) -> bool:
        """False if a passing fault left it unfinished."""
        path = f"/repos/{repo}/hooks/{hook}/deliveries"
        try:
            for attempt in await self._undelivered(path):
                await self._redeliver(f"{path}/{attempt.id}/attempts")
        except ToolError as error:
            print(f"Redelivery for {repo} failed: {error}", file=sys.stderr)
            return not isinstance(error, NotStarted | OutcomeUnknown)
        return True

    async def _redeliver(self, path: str) -> None:
        try:
            await self._api.write("POST", path)
        except (NotStarted, OutcomeUnknown):
            raise
        except ToolError as error:  # One that GitHub refuses must not hold back the rest.
            print(f"A redelivery was refused: {error}", file=sys.stderr)

    async def _undelivered(self, path: str) -> list[_Attempt]:
        """The first attempt of each delivery that has not succeeded and still may, oldest first."""
        first: dict[str, _Attempt] = {}
        settled = set()
        async for page in self._api.pages(path, {}, list[_Attempt], _MOST_PAGES):
            oldest = self._api.service.now() - _REDELIVERABLE_SECONDS
            settled |= {attempt.guid for attempt in page if attempt.is_final}
            first |= {attempt.guid: attempt for attempt in page if attempt.delivered_at.timestamp() > oldest}
        failed = [attempt for attempt in first.values() if attempt.guid not in settled and attempt.event != "ping"]
        return sorted(failed, key=lambda attempt: (attempt.delivered_at, attempt.id))
