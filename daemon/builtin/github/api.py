"""GitHub's REST API: its credential, redirects, rate limits and pages."""

import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TypeVar

import httpx
import msgspec

from gatepost.plugin import NotStarted, ToolError
from gatepost.protocol.codec import MALFORMED, Json

from ..service import ATTEMPTS, Answer, Query, Service
from .resources import User

T = TypeVar("T")
_JSON = "application/vnd.github+json"
_UNSTATED_WAIT = 60  # What GitHub asks for when a secondary limit names no time.


class _Complaint(msgspec.Struct):
    message: str
    errors: list[Json | str] = []


class Api:
    def __init__(self, api_url: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise ToolError("The secret `token` is not a GitHub token. Set it with `gatepost credential set`.")
        self.service = Service("GitHub", api_url)
        self._headers = {"Authorization": f"Bearer {token.strip()}", "X-GitHub-Api-Version": "2022-11-28"}
        self._login = ""

    async def login(self) -> str:
        """The account that the token acts as."""
        self._login = self._login or (await self.get("/user")).read(User).login
        return self._login

    async def get(self, path: str, query: Query | None = None, accept: str = _JSON) -> Answer:
        return await self._request("GET", self.service.url(path, query), None, accept)

    async def write(self, method: str, path: str, body: Json | None = None) -> Answer:
        return await self._request(method, self.service.url(path), body, _JSON)

    async def page(self, path: str, query: Query, cursor: str | None) -> tuple[Answer, str | None]:
        """One page, and the cursor of the next.

        A cursor is only a query, and must agree with the arguments, to which a narrowed token may be held.
        """
        position = dict(httpx.QueryParams(cursor))
        for name, value in query.items():
            if name != "per_page" and value is not None and position.get(name, value) != value:
                raise ToolError("The cursor is from a call with other arguments. Repeat those, or leave it out.")
        answer = await self.get(path, {**query, **position})
        following = answer.response.links.get("next")
        return answer, httpx.URL(following["url"]).query.decode() if following else None

    async def pages(self, path: str, query: Query, kind: type[list[T]], most: int) -> AsyncGenerator[list[T], None]:
        cursor = None
        for _ in range(most):
            answer, cursor = await self.page(path, {**query, "per_page": 100}, cursor)
            yield answer.read(kind)
            if cursor is None:
                return

    async def _request(self, method: str, url: httpx.URL, body: Json | None, accept: str) -> Answer:
        limit = "search" if url.path.endswith("/search/issues") else "core"
        headers = self._headers | {"Accept": accept}
        for _ in range(ATTEMPTS):
            answer = await self.service.exchange(
                method, url, headers=headers, body=body, write=method != "GET", limit=limit
            )
            status, wait = answer.response.status_code, self._wait(answer)
            if wait is not None:
                self.service.pause(limit, wait)
            if answer.response.is_success:
                return answer
            if status != 303 and answer.response.has_redirect_location:
                # With the same method: a write that became a GET, as in a browser, would look like a success.
                url = self.service.follow(answer, answer.response.headers["location"])
            elif status not in (403, 429) or wait is None:
                raise answer.failure(_reason(answer))
        raise NotStarted(f"GitHub redirected or rate-limited the request {ATTEMPTS} times. Try again later.")

    def _wait(self, answer: Answer) -> float | None:
        status = answer.response.status_code
        if (seconds := answer.number("retry-after")) is not None:
            return seconds
        if answer.number("x-ratelimit-remaining") == 0 and (reset := answer.number("x-ratelimit-reset")):
            return reset - self.service.now()
        return _UNSTATED_WAIT if status == 429 or (status == 403 and b"rate limit" in answer.body) else None


def _reason(answer: Answer) -> str:
    with suppress(*MALFORMED):
        complaint = msgspec.json.decode(answer.body, type=_Complaint)
        return complaint.message + (f" {msgspec.json.encode(complaint.errors).decode()}" if complaint.errors else "")
    return answer.response.reason_phrase
