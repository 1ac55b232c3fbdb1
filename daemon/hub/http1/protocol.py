"""One connection's requests, each in its turn, and their responses."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, Protocol

import trio
from hypercorn.protocol import events
from hypercorn.protocol.http_stream import HTTPStream
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.worker_context import WorkerContext

from .requests import End, Head, Requests
from .responses import Response

STREAM_ID = 1
_END_BODY, _CLOSED = events.EndBody(STREAM_ID), events.StreamClosed(STREAM_ID)
_UNREAD = Head("GET", b"", "1.1", [])

Stream = HTTPStream | WSStream


class Socket(Protocol):
    def open_stream(self, kind: type[Stream], send: Callable[[events.Event], Awaitable[None]]) -> Stream: ...
    def write(self, data: bytes) -> None: ...
    def flush(self) -> None: ...
    def set_idle(self, idle: bool) -> None: ...
    def close(self) -> None: ...


class Http:
    def __init__(self, socket: Socket, context: WorkerContext, state: Any) -> None:
        self._socket, self._context, self._state = socket, context, state
        self._requests, self._request = Requests(), _UNREAD
        self._response: Response | None = None
        self._next = trio.lowlevel.ParkingLot()
        self._closed = False
        self.stream: Stream | None = None
        self.in_body = False

    @property
    def spent(self) -> bool:
        """Whether hypercorn has refused a WebSocket's handshake or message, after which it would read on for ever."""
        stream = self.stream
        return type(stream) is WSStream and (stream.closed or stream.buffer.length > stream.buffer.max_length)

    async def receive(self, data: bytes) -> None:
        """A request that comes before the last has been answered waits here, so that no more is read meanwhile."""
        for piece in self._requests.read(data):
            while type(self.stream) is HTTPStream and not self.in_body:
                await self._next.park()
            if self._closed:
                return
            if isinstance(piece, Head):
                await self._begin(piece)
            elif isinstance(piece, HTTPStatus):
                self._refuse(piece)
            elif isinstance(piece, End) and self.stream:
                self.in_body = False
                await self.stream.handle(_END_BODY)
            elif isinstance(piece, bytes) and self.stream:
                await self.stream.handle(events.Body(STREAM_ID, piece))

    async def end(self) -> None:
        """Tells the handler that nothing more will come."""
        stream, self.stream = self.stream, None
        if stream:
            await stream.handle(_CLOSED)

    async def _begin(self, head: Head) -> None:
        self._socket.set_idle(False)
        self._request, self.in_body = head, not head.websocket
        self.stream = self._socket.open_stream(WSStream if head.websocket else HTTPStream, self._send)
        if head.expects_continue:
            self._socket.write(b"HTTP/1.1 100 \r\n\r\n")
        try:
            await self.stream.handle(
                events.Request(STREAM_ID, head.headers, head.version, head.method, head.target, self._state)
            )
        except UnicodeError:
            self.stream = None
            self._refuse(HTTPStatus.BAD_REQUEST)

    async def _send(self, event: events.Event) -> None:
        socket, response = self._socket, self._response
        if isinstance(event, events.Data):
            socket.write(event.data)
        elif isinstance(event, events.Response):
            if response:
                return self._close()
            last = self.in_body or self._request.websocket or self._context.terminated.is_set()
            self._response = Response(self._request, event.status_code, event.headers, last)
            socket.write(self._response.head)
        elif isinstance(event, events.Body | events.EndBody) and response:
            socket.write(response.body(event.data) if isinstance(event, events.Body) else response.end())
            if response.whole:
                socket.flush()  # The caller need not wait while we tidy up.
        elif isinstance(event, events.StreamClosed):
            await self.end()
            if not response or not response.whole or response.last or self._context.terminated.is_set():
                return self._close()
            self._request, self._response = _UNREAD, None
            socket.set_idle(True)
            if self._next:
                self._next.unpark()
        return None

    def _refuse(self, status: HTTPStatus) -> None:
        self._socket.set_idle(False)  # So that it lingers, and a client that is still sending gets the refusal.
        if not self._response:
            self._socket.write(Response(self._request, status, [(b"content-length", b"0")], last=True).head)
        self._close()

    def _close(self) -> None:
        self._closed = True
        self._socket.close()
