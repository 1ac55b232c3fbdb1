"""One HTTP request and its response, which is a JSON document unless something had to be streamed first."""

from typing import Any

from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.mcp_requests import Fields

from ..agents import Agent, authenticate
from ..asgi import Headers, Receive, Send, respond
from ..hub import Hub

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds the events back.
]
_LARGEST_EVENT = 1_000_000  # The Python client refuses one over 1 MiB, but takes any size as JSON.


class Exchange:
    __slots__ = ("_receive", "_send", "agent", "fields", "held", "hub", "may_stream", "path", "plugin", "streaming")
    agent: Agent
    path: str
    plugin: str | None

    def __init__(self, hub: Hub, fields: Fields, receive: Receive, send: Send) -> None:
        self.hub, self.fields, self._receive, self._send = hub, fields, receive, send
        self.may_stream = True
        self.streaming = False
        self.held: list[Json] = []
        """Notifications that go out before the answer, unless the answer is too large for a stream."""

    @property
    def bearer(self) -> str | None:
        scheme, _, token = self.fields.get(b"authorization", b"").partition(b" ")
        return str(token.strip(), "latin-1") if scheme.lower() == b"bearer" else None

    @property
    def takes_events(self) -> bool:
        accept = self.fields.get(b"accept", b"")
        return self.may_stream and b"text/event-stream" in accept

    async def check_token(self) -> None:
        """Asks the database, as every request must but a call, whose admission does."""
        self.agent = await authenticate(self.hub, self.bearer, True, self.path)

    async def hung_up(self) -> None:
        """Returns when the caller has gone."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def emit(self, *messages: Json) -> None:
        """Streams these. With none it sends a comment, which keeps proxies from closing a quiet stream."""
        await self._stream(b"".join(_event(to_json(message)) for message in messages) or b":\n\n", True)

    async def finish(self, answer: Any, status: int = 200, headers: Headers = ()) -> None:
        """An answer of None, as a cancelled request has, leaves the stream without one."""
        if answer is None:
            return await self._stream(b"", False)
        body = to_json(answer)
        if self.streaming or (self.held and status == 200 and len(body) <= _LARGEST_EVENT):
            return await self._stream(b"".join([*(_event(to_json(held)) for held in self.held), _event(body)]), False)
        return await respond(self._send, status, body, headers=headers)

    async def accept(self) -> None:
        await respond(self._send, 202, b"")

    async def _stream(self, data: bytes, more: bool) -> None:
        if not self.streaming:
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            self.streaming = True
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
