"""One client's connection: its HTTP requests or its WebSocket, with every wait and buffer bounded.

This stands in for hypercorn 0.18's `TCPServer` and `TaskGroup`, and reaches into its streams, so the version is pinned.

| Unguarded                                            | Here                                                  |
|------------------------------------------------------|-------------------------------------------------------|
| a malformed handshake or frame ends the process      | it ends that connection                               |
| data after an oversized message is buffered          | the connection closes with 1009                       |
| permessage-deflate lets 32 KB become 65 MiB          | it is never negotiated                                |
| a peer that stops reading blocks sends and shutdown  | a send can be cancelled, and a write has a deadline   |
| a handler that leaves messages unread leaks a socket | its inbox closes when it returns                      |

A connection has a reader, a writer and the handler of its current request. A handler writes what the socket takes at
once, and leaves the rest to the writer, so cancelling one never tears a frame. A response's head waits for its body.

Each HTTP request waits its turn in the commons, and has a `share` of memory in its scope, which its body fills.
"""

import math
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog
import trio
from hypercorn.config import Config
from hypercorn.protocol.events import Event
from hypercorn.protocol.http_stream import HTTPStream
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.worker_context import WorkerContext

from gatepost.daemon.actors.supervisor import sole_refusal
from gatepost.protocol.errors import Refusal

from .asgi import Asgi, Disconnected, Scope, Send, refuse
from .budget import Share
from .commons import Commons
from .http1 import STREAM_ID, Http

log = structlog.get_logger()

Stream = trio.SocketStream | trio.SSLStream[trio.SocketStream]
_Message = dict[str, Any]

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)
_SLICE = 256 << 10
_INBOX_MESSAGES = {"http": 2, "websocket": 8}
_BACKLOG_BYTES = 64 << 10
_BACKLOG_PIECES = 4096


@dataclass(frozen=True)
class Patience:
    """How many seconds a peer may take. A handler may take as long as it likes."""

    idle: float = 150  # Longer than proxies and clients keep a connection, so that they are the ones to close it.
    head: float = 20  # For the TLS handshake and a request's whole head.
    stall: float = 30  # Between two pieces of a request's body, or for one slice of what we send.
    linger: float = 2


class _Inbox:
    """A handler's messages. Only data waits for room; the disconnect comes after it, as often as it is asked for."""

    __slots__ = ("_changed", "_closed", "_last", "_messages", "_room")

    def __init__(self, scope: Scope) -> None:
        self._messages: deque[_Message] = deque()
        self._room = _INBOX_MESSAGES[scope["type"]]
        self._changed = trio.lowlevel.ParkingLot()
        self._closed = False
        self._last: _Message = {"type": f"{scope['type']}.disconnect", "code": 1006}

    async def put(self, message: _Message) -> None:
        if message["type"] == self._last["type"]:
            self._last = message
            self.close()
        while len(self._messages) >= self._room and not self._closed:
            await self._changed.park()
        if not self._closed:
            self._messages.append(message)
            self._wake()

    async def get(self) -> _Message:
        while not self._messages and not self._closed:
            await self._changed.park()
        if not self._messages:
            await trio.lowlevel.checkpoint()
            return self._last
        self._wake()
        return self._messages.popleft()

    def close(self) -> None:
        self._closed = True
        self._wake()

    def _wake(self) -> None:
        if self._changed:
            self._changed.unpark_all()


class Connection:
    def __init__(
        self,
        app: Asgi,
        config: Config,
        context: WorkerContext,
        state: Any,
        commons: Commons,
        stream: Stream,
        patience: Patience,
    ) -> None:
        self._app, self._commons, self._stream, self._patience = app, commons, stream, patience
        self._tcp = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
        self._config, self._context = config, context
        self._client, self._server = self._tcp.socket.getpeername()[:2], self._tcp.socket.getsockname()[:2]
        self._http = Http(self, context, state)
        self._reading = trio.CancelScope(relative_deadline=patience.head)
        self._writing = trio.CancelScope()
        self._idle, self._in_head, self._closing = True, True, False
        self._inbox: _Inbox | None = None
        self._handlers: trio.Nursery
        self._backlog: list[bytes] = []
        self._backlog_bytes = 0
        self._corked = False
        self._work, self._room = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    async def serve(self) -> None:
        """Returns once the connection is closed and its handlers have returned. The caller closes the stream."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            async with trio.open_nursery() as self._handlers:
                await self._read()
                await self._http.end()
                if self._inbox:
                    self._inbox.close()
            self.close()

    def close_if_idle(self) -> None:
        if self._idle:
            self.close()

    def open_stream(
        self, kind: type[HTTPStream | WSStream], send: Callable[[Event], Awaitable[None]]
    ) -> HTTPStream | WSStream:
        ours: Any = self  # It is the stream's task group, and spawns the app itself.
        secure = self._stream is not self._tcp
        return kind(ours, self._config, self._context, ours, secure, self._client, self._server, send, STREAM_ID)

    async def spawn_app(
        self, _app: object, _config: Config, scope: Scope, send: Callable[[_Message | None], Awaitable[None]]
    ) -> Callable[[_Message], Awaitable[None]]:
        if isinstance(self._http.stream, WSStream):
            self._http.stream.handshake.extensions = None
        self._inbox = _Inbox(scope)
        self._handlers.start_soon(self._handle, scope, self._inbox, send)
        return self._inbox.put

    async def _handle(self, scope: Scope, inbox: _Inbox, send: Callable[[_Message | None], Awaitable[None]]) -> None:
        async def send_when_room(message: _Message) -> None:
            while self._backlog_bytes > _BACKLOG_BYTES:
                await self._room.park()
            if not self._closing:
                self._corked = True
                try:
                    await send(message)
                finally:
                    self._corked = False
                if message["type"] != "http.response.start" or self._backlog_bytes > _BACKLOG_BYTES:
                    self.flush()
            if message.get("more_body") or message["type"] == "websocket.send":
                await trio.lowlevel.checkpoint()  # These come in loops, which must not hog the hub.

        scope["commons"] = self._commons
        try:
            try:
                if scope["type"] == "http":
                    await self._serve_request(scope, inbox, send_when_room)
                else:
                    await self._app(scope, inbox.get, send_when_room)
            except* Disconnected:
                pass
        except Exception:
            log.exception("A request's handler failed", kind=scope["type"])
        inbox.close()
        await send(None)

    async def _serve_request(self, scope: Scope, inbox: _Inbox, send: Send) -> None:
        async def receive() -> _Message:
            message = await inbox.get()
            share.add(message.get("body", b""))
            return message

        try:
            await self._commons.enter()
            with Share(self._commons.strangers) as share, sole_refusal():
                scope["share"] = share
                await self._app(scope, receive, send)
        except Refusal as refusal:  # Also from Quart, which reads a body in a task whose errors no handler sees.
            await refuse(send, refusal)

    async def _read(self) -> None:
        try:
            with self._reading:
                while data := await self._receive():
                    if not self._idle:
                        self._allow(math.inf)
                    begins, self._in_head = self._idle and not self._in_head, self._idle
                    await self._http.receive(data)
                    if begins and self._in_head:
                        self._allow(self._patience.head)
                    if self._http.spent:
                        break
                    while len(self._backlog) > _BACKLOG_PIECES:  # It sends pings and reads no pongs.
                        await self._room.park()
                    if self._http.in_body:
                        self._allow(self._patience.stall)
                else:
                    return  # A peer that has only finished sending may still want its answer.
        except _GONE:
            pass
        except Exception as error:
            log.warning("A connection sent what cannot be parsed", cause=type(error).__name__)
        self.close()

    async def _receive(self) -> bytes:
        """Plain TCP waits first. trio would try first, which between two requests always fails."""
        if self._stream is not self._tcp:
            return bytes(await self._stream.receive_some(_SLICE))
        while True:
            await trio.lowlevel.wait_readable(self._tcp.socket)
            try:
                return os.read(self._tcp.socket.fileno(), _SLICE)
            except BlockingIOError:
                continue

    def write(self, data: bytes) -> None:
        if data and not self._closing:
            self._backlog.append(data)
            self._backlog_bytes += len(data)
            if not self._corked:
                self._wake_writer()

    def set_idle(self, idle: bool) -> None:
        self._idle, self._in_head = idle, False
        self._allow(self._patience.idle if idle else math.inf)

    def flush(self) -> None:
        """Most answers fit the socket's buffer, and so need neither the writer nor a deadline."""
        if self._work and self._stream is self._tcp and 0 < self._backlog_bytes <= _SLICE:
            data = b"".join(self._backlog)
            with suppress(OSError):  # The writer meets it again.
                rest = data[os.write(self._tcp.socket.fileno(), data) :]
                self._backlog, self._backlog_bytes = [rest] if rest else [], len(rest)
                if self._room:
                    self._room.unpark_all()
        if self._backlog:
            self._wake_writer()

    def _wake_writer(self) -> None:
        self._count_unread()
        self._work.unpark()

    async def _write(self) -> None:
        with self._writing, suppress(*_GONE, trio.TooSlowError):
            while self._backlog or not self._closing:
                if not self._backlog:
                    await self._work.park()
                    continue
                await self._drain()
            await self._linger()
        self.close()
        self._backlog.clear()
        self._backlog_bytes = 0
        self._commons.unread.hold(self._writing.cancel, 0)
        self._room.unpark_all()
        await trio.aclose_forcefully(self._tcp)

    async def _drain(self) -> None:
        """A function of its own, so that an idle connection does not keep its last answer in a variable."""
        data = memoryview(b"".join(self._backlog))
        self._backlog.clear()
        for start in range(0, len(data), _SLICE):
            with trio.fail_after(self._patience.stall):
                await self._stream.send_all(data[start : start + _SLICE])
        self._backlog_bytes -= len(data)
        self._count_unread()
        self._room.unpark_all()

    async def _linger(self) -> None:
        """Closing with data unread resets the connection, which could cost the peer the refusal that we just sent."""
        with trio.move_on_after(self._patience.linger):
            await trio.lowlevel.checkpoint()  # The reader leaves first.
            if not self._idle:
                await self._tcp.send_eof()
                while await self._tcp.receive_some(_SLICE):
                    pass

    def _count_unread(self) -> None:
        if not isinstance(self._http.stream, WSStream):  # A WebSocket queues one message here, and a link is never cut.
            self._commons.unread.hold(self._writing.cancel, self._backlog_bytes)

    def _allow(self, seconds: float) -> None:
        if (deadline := trio.current_time() + seconds) != self._reading.deadline:
            self._reading.deadline = deadline

    def close(self) -> None:
        """Stops reading. What is already queued is still written."""
        self._closing = True
        self._reading.cancel()
        self._work.unpark_all()
