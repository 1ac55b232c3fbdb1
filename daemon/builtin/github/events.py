"""Turning a webhook delivery, of any type and up to 25 MB, into an event of bounded size."""

from typing import Any

from gatepost.plugin import InboundEvent, WebhookDelivery
from gatepost.protocol.codec import Json

from .api import Api
from .markers import key_of

_WRITES = {"issues.opened": "issue", "issue_comment.created": "comment"}
_FIRST = ("action", "repository", "sender", "comment", "review", "issue", "pull_request", "discussion")
_LONGEST_TEXT = 65_536  # GitHub's own limit for a body.
_BUDGET = 256_000
_DEEPEST = 6


async def event_of(delivery: WebhookDelivery, api: Api) -> InboundEvent | None:
    """None for what is not work: a ping, or the echo of one of the plugin's writes."""
    payload = delivery.payload
    action = payload.get("action")
    kind = f"{delivery.event}.{action}" if isinstance(action, str) and action else delivery.event
    if delivery.event == "ping" or await _is_own(_WRITES.get(kind), payload, api):
        return None
    trimmer = _Trimmer()
    summary = trimmer.trim({key: payload[key] for key in (*_FIRST, *payload) if key in payload}, 0)
    summary["truncated"] = trimmer.truncated
    return InboundEvent(delivery.delivery, _label(kind), _label(_conversation(payload)), summary)


async def _is_own(subject: str | None, payload: Json, api: Api) -> bool:
    """The token is often its owner's own, so the account alone would also hide what the owner types."""
    if subject is None or key_of(str(_field(payload, subject, "body"))) is None:
        return False
    return bool(_field(payload, "sender", "login") == await api.login())


def _conversation(payload: Json) -> str:
    place = _field(payload, "repository", "full_name") or _field(payload, "organization", "login") or "github"
    for topic in ("issue", "pull_request", "discussion"):  # They share one series of numbers.
        if number := _field(payload, topic, "number"):
            return f"{place}#{number}"
    return str(place)


def _field(payload: Json, part: str, name: str) -> Any:
    return found.get(name) if isinstance(found := payload.get(part), dict) else None


def _label(text: str) -> str:
    return text.replace("\0", " ")[:256]


class _Trimmer:
    """Keeps GitHub's shape, less its API links and all but the names of accounts and repositories."""

    def __init__(self) -> None:
        self._room = _BUDGET
        self.truncated = False

    def trim(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            kept = value[: max(0, min(_LONGEST_TEXT, self._room))]
            self._room -= len(kept) + 3
            self.truncated |= len(kept) < len(value)
            return kept
        if isinstance(value, list):
            self._room -= 3
            return [self.trim(item, depth + 1) for item in value if self._fits("", depth)]
        if isinstance(value, dict):
            self._room -= 3
            names = [name for name in ("login", "full_name") if depth and name in value]
            keys = names or [key for key in value if not _is_noise(key, value[key])]
            return {key: self.trim(value[key], depth + 1) for key in keys if self._fits(key, depth)}
        self._room -= len(str(value)) + 1
        return value

    def _fits(self, key: str, depth: int) -> bool:
        if len(key) + 3 > self._room or depth > _DEEPEST:
            self.truncated = True
            return False
        self._room -= len(key) + 3
        return True


def _is_noise(key: str, value: Any) -> bool:
    is_link = key == "url" or (key.endswith("_url") and key != "html_url")
    return key in ("node_id", "_links") or (is_link and isinstance(value, str) and "/repos/" in value)
