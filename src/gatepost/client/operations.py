"""All that a client does. `Client` runs these same coroutines, with a wait that blocks."""

import math
import time
from collections.abc import Iterable
from functools import cache
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgspec

from gatepost.protocol import work
from gatepost.protocol.codec import MALFORMED, Json, to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.work import LONGEST_WAIT, Call, Claim, Message, Said, Session, Tool, ToolCall, Tools

from .channel import Channel
from .waiters import task_waiter

T = TypeVar("T")
Paged = TypeVar("Paged", Session, Claim)


class AsyncClient:
    """An agent's client of a hub, for asyncio or trio. Any number of tasks can share it, and its one WebSocket.

    `url` and `token` default to GATEPOST_URL and GATEPOST_TOKEN. A call that the hub records is returned, whatever
    its state. Any other refusal is raised as a `Refusal`.
    """

    _make_waiter = staticmethod(task_waiter)

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._channel = Channel(url, token, self._make_waiter)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. Calls that the hub has admitted go on."""
        self._channel.close()

    async def tools(self) -> list[Tool]:
        """The tools that the token can show a model."""
        return (await self._get(Tools, "/v1/tools")).tools

    async def call(
        self, tool: str, arguments: Json | None = None, *, key: str | None = None, action: str | None = None
    ) -> Call:
        """Calls a tool outside any session. A write may come back as `awaiting_approval`: see `wait`.

        The same idempotency `key` gives the same call, and lets it be sent again if the socket is lost.
        """
        request = work.DirectCall(tool, arguments or {}, key, action)
        return await self._post(Call, "/v1/calls", request, repeatable=key is not None)

    async def wait(self, call: Call | str, timeout: float = math.inf) -> Call:
        """The call once it has ended, or as it stands after `timeout` seconds."""
        if isinstance(call, Call) and call.ended:
            return call
        path, deadline = _path("calls", call), time.monotonic() + timeout
        while True:
            found = await self._get(Call, f"{path}?wait={_next_wait(deadline):.3f}")
            if found.ended or time.monotonic() >= deadline:
                return found

    async def cancel(self, call: Call | str) -> Call:
        """Withdraws a call that waits for approval, or interrupts a read. A dispatched write runs to its end."""
        return await self._post(Call, f"{_path('calls', call)}/cancel", work.Nothing(), repeatable=True)

    async def artifact(self, source: Call | Message, name: str) -> bytes:
        """An artifact of a call, or of the call that a tool message is about, checked against its reference."""
        reference = next((found for found in source.artifacts if found.name == name), None)
        call = source.id if isinstance(source, Call) else source.call
        if reference is None or call is None:
            raise Refusal(Code.NOT_FOUND, f"The result refers to no artifact named {name!r}.")
        data = await self._channel.ask(f"GET {_path('calls', call)}/artifacts/{quote(name, safe='')}", b"", True)
        if digest_bytes(data) != reference.sha256:
            raise Refusal(Code.PROTOCOL, f"The artifact {name!r} is not the one that the result refers to.")
        return data

    async def new_session(self, *messages: Said) -> Session:
        """Makes a session, and freezes its tools. With messages, its work is pending."""
        return await self._whole(await self._post(Session, "/v1/sessions", work.NewSession(messages)))

    async def session(self, session: Session | Claim | str) -> Session:
        """The session as it is now."""
        return await self._whole(await self._get(Session, _path("sessions", _session_id(session))))

    async def post(self, session: Session | str, *messages: Said) -> None:
        """Adds a user's messages, and makes the work pending, even if it was set aside."""
        await self._post(work.Nothing, f"{_path('sessions', session)}/messages", work.Post(messages))

    async def refresh(self, held: Paged) -> Paged:
        """Freezes the session's tools anew, and gives the session or claim with those."""
        path = f"{_path('sessions', _session_id(held))}/refresh"
        fresh = await self._post(Tools, path, work.Refresh(_fence(held)), repeatable=True)
        return msgspec.structs.replace(held, tools=fresh.tools, tools_digest=fresh.tools_digest)

    async def hand_off(self, held: Session | Claim, *calls: ToolCall, messages: Iterable[Said] = ()) -> list[Call]:
        """Records the messages and calls together, and returns at once. The work is pending when all have ended."""
        step = work.Step(calls, held.tools_digest, tuple(messages), _fence(held))
        path, keyed = f"{_path('sessions', _session_id(held))}/steps", all(call.idempotency_key for call in calls)
        return (await self._post(work.Calls, path, step, repeatable=keyed)).calls

    async def claim(self, wait: float = 30, *, lease: float = 60, refresh: bool = False) -> Claim | None:
        """Claims pending work for `lease` seconds. None if there was none within `wait`, which can be `math.inf`."""
        deadline = time.monotonic() + wait
        while True:
            request = work.NewClaim(_next_wait(deadline), lease, refresh)
            if body := await self._channel.ask("POST /v1/claims", _encode(request), True):
                return await self._whole(_decode(Claim, body))
            if time.monotonic() >= deadline:
                return None

    async def renew(self, claim: Claim, lease: float = 60) -> None:
        """Makes the claim last for `lease` seconds from now."""
        await self._post(work.Nothing, f"{_path('claims', claim)}/renew", work.Renewal(claim.fence, lease), True)

    async def append(self, claim: Claim, *messages: Said) -> None:
        """Adds the worker's own messages."""
        await self._post(work.Nothing, f"{_path('claims', claim)}/messages", work.Append(claim.fence, messages))

    async def complete(self, claim: Claim, *messages: Said) -> None:
        """Ends the step, with any last messages."""
        await self._post(work.Nothing, f"{_path('claims', claim)}/complete", work.Append(claim.fence, messages))

    async def release(self, claim: Claim) -> None:
        """Gives the work back for another try."""
        await self._post(work.Nothing, f"{_path('claims', claim)}/release", work.Fenced(claim.fence))

    async def _whole(self, found: Paged) -> Paged:
        """With the rest of its messages, if they came in pages."""
        while (have := len(found.messages)) < found.length:
            page = await self._get(Session, f"{_path('sessions', _session_id(found))}?after={have}")
            found.messages.extend(page.messages[: found.length - have])
        return found

    async def _get(self, kind: type[T], target: str) -> T:
        return _decode(kind, await self._channel.ask(f"GET {target}", b"", True))

    async def _post(self, kind: type[T], path: str, request: object, repeatable: bool = False) -> T:
        return _decode(kind, await self._channel.ask(f"POST {path}", _encode(request), repeatable))


def _path(kind: str, named: Call | Session | Claim | str) -> str:
    return f"/v1/{kind}/{quote((named if isinstance(named, str) else named.id)[:256], safe='')}"


def _session_id(held: Session | Claim | str) -> Session | str:
    return held.session if isinstance(held, Claim) else held


def _fence(held: Session | Claim) -> int | None:
    return held.fence if isinstance(held, Claim) else None


def _next_wait(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), LONGEST_WAIT)


def _encode(request: object) -> bytes:
    try:
        return to_json(request)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Refusal(Code.INVALID_REQUEST, f"The request cannot be written as JSON: {error}.") from None


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _decode(kind: type[T], body: bytes) -> T:
    try:
        value: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except MALFORMED as error:
        raise Refusal(Code.PROTOCOL, f"The hub's answer cannot be read: {error}") from None
    return value
