"""The Work API over one WebSocket. Each request is authenticated anew, so a revocation reaches an open socket."""

import structlog
import trio

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.multiplex import CANCEL, UNREAD, Assembler, Outbox, Piece

from ..agents import authenticate
from ..asgi import Receive, Scope, Send
from ..budget import Share
from ..commons import Commons
from ..hub import Hub
from .api import answer, body_limit, find_route
from .http import bearer_of

log = structlog.get_logger()

_MOST_REQUESTS = 4096
_POLICY_VIOLATION, _GOING_AWAY = 1008, 1001


async def serve_socket(hub: Hub, scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    bearer = bearer_of(scope)
    await authenticate(hub, bearer)
    await send({"type": "websocket.accept"})
    await _Socket(hub, scope["commons"], bearer, receive, send).serve()


class _Socket:
    def __init__(self, hub: Hub, commons: Commons, bearer: str | None, receive: Receive, send: Send) -> None:
        self._commons, self._open = commons, trio.CancelScope()
        self._hub, self._bearer, self._receive, self._send = hub, bearer, receive, send
        self._running: dict[int, trio.CancelScope] = {}
        self._outbox = Outbox()
        self._writer, self._reader = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._closing: int | None = None

    async def serve(self) -> None:
        async with trio.open_nursery() as requests:
            with self._open, Share(self._commons.agents) as arriving:
                async with trio.open_nursery() as own:
                    own.start_soon(self._write)
                    own.start_soon(self._close_when_stopping)
                    await self._read(requests, arriving)
                    self._open.cancel()
            self._outbox = Outbox()
            self._count_unread()
            for waiting in self._running.values():
                waiting.cancel()

    async def _read(self, requests: trio.Nursery, arriving: Share) -> None:
        limit = body_limit(self._hub)
        assembler = Assembler(limit)
        while (message := await self._receive())["type"] == "websocket.receive":
            try:
                for number, head, body in assembler.feed(message.get("bytes") or b""):
                    if head == CANCEL:
                        if waiting := self._running.get(number):
                            waiting.cancel()
                    elif number in self._running:
                        raise Refusal(Code.PROTOCOL, "Two requests have one id.")
                    elif self._closing:
                        self._post(Piece(number, UNREAD, b""))
                    elif body is None:
                        why = f"The request's body is larger than max_argument_bytes and its envelope ({limit} bytes)."
                        self._refuse(number, Refusal(Code.TOO_LARGE, why))
                    elif len(self._running) >= _MOST_REQUESTS:
                        why = f"The socket has {_MOST_REQUESTS} requests under way already."
                        self._refuse(number, Refusal(Code.OVERLOADED, why))
                    else:
                        self._running[number] = waiting = trio.CancelScope()
                        requests.start_soon(self._answer, number, head, body, waiting)
            except Refusal as refusal:
                return await self._send({"type": "websocket.close", "code": 1002, "reason": str(refusal.code)})
            try:
                arriving.add(message.get("bytes") or b"") if assembler.holding else arriving.clear()
            except Refusal as refusal:
                self._refuse(assembler.drop(), refusal)
            while len(self._outbox) > _MOST_REQUESTS:  # It sends and does not read.
                await self._reader.park()
        return None

    async def _answer(self, number: int, head: str, body: bytes, waiting: trio.CancelScope) -> None:
        method, _, target = head.partition(" ")
        path, _, query = target.partition("?")
        share = Share(self._commons.agents)
        try:
            share.add(body)
            await self._commons.enter()
            route, parameters = find_route(method, path)
            agent = await authenticate(self._hub, self._bearer, live=not route.admits)
            with waiting if route.waits else trio.CancelScope():
                status, data, _ = await answer(self._hub, agent, route, parameters, query, body)
                self._post(Piece(number, str(status), data))
        except Refusal as refusal:
            self._refuse(number, refusal)
            if refusal.code is Code.UNAUTHORIZED:
                self._closing = _POLICY_VIOLATION
        except Exception:
            log.exception("A request's handler failed", kind="socket")
            self._refuse(number, Refusal(Code.INTERNAL))
        finally:
            share.clear()
            del self._running[number]
            self._writer.unpark()

    async def _write(self) -> None:
        while self._outbox or self._running or not self._closing:
            if self._outbox:
                await self._send({"type": "websocket.send", "bytes": self._outbox.take()})
                self._count_unread()
                self._reader.unpark()
            else:
                await self._writer.park()
        await self._send({"type": "websocket.close", "code": self._closing})
        self._open.cancel()

    async def _close_when_stopping(self) -> None:
        await self._hub.stopping.wait()
        self._closing = _GOING_AWAY
        self._writer.unpark()

    def _refuse(self, number: int, refusal: Refusal) -> None:
        self._post(Piece(number, str(refusal.code.status), to_json(refusal.problem)))

    def _post(self, piece: Piece) -> None:
        if not self._open.cancel_called:
            self._outbox.put(piece)
            self._count_unread()
            self._writer.unpark()

    def _count_unread(self) -> None:
        self._commons.unread.hold(self._open.cancel, self._outbox.size)
