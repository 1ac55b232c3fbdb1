"""One WebSocket to a hub, served by a thread of its own, so that it works the same under any event loop or none.

Callers queue their requests under a lock. The thread sends whatever has queued as one message, and hands back each
message's answers together. Once the socket is lost the connection is over, and every waiting request is told whether
any of it may have been sent.
"""

import itertools
import math
import os
import threading
from contextlib import suppress
from dataclasses import dataclass

import trio
from trio_websocket import WebSocketConnection

from gatepost.daemon.dial import open_websocket
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import MAX_MESSAGE_BYTES
from gatepost.protocol.multiplex import CANCEL, UNREAD, Assembler, Outbox, Piece

from .waiters import Waiter, wake_all

_PING_SECONDS = 20


@dataclass(slots=True)
class Exchange:
    waiter: Waiter
    number: int = 0
    status: str = ""
    """Empty if no answer came."""
    body: bytes = b""
    failure: Refusal | None = None
    sent: bool = False
    """The hub may have acted on the request."""


class Connection:
    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._outbox = Outbox()
        self._waiting: dict[int, Exchange] = {}
        self._process = os.getpid()
        self._taking, self._opened, self._closed, self._heard = True, False, False, True
        self._writer_asleep = False
        self._loop: trio.lowlevel.TrioToken | None = None
        self._scope, self._writer = trio.CancelScope(), trio.lowlevel.ParkingLot()
        self._thread = threading.Thread(target=self._run, name="gatepost client", daemon=True)

    def submit(self, head: str, body: bytes, exchange: Exchange) -> bool:
        """False if the connection takes no more requests."""
        if self._process != os.getpid():  # A fork leaves the thread behind, and perhaps the lock held.
            return False
        with self._lock:
            if not self._taking:
                return False
            exchange.number = number = next(self._numbers)
            self._waiting[number] = exchange
            self._put(Piece(number, head, body))
            if number == 1:
                self._thread.start()
        return True

    def abandon(self, exchange: Exchange) -> None:
        """Ends the hub's wait on behalf of a caller that has gone. It withdraws no call."""
        with self._lock:
            if self._waiting.pop(exchange.number, None):
                self._put(Piece(exchange.number, CANCEL, b""))

    def close(self) -> None:
        """Takes no lock, as the garbage collector may call it from anywhere."""
        self._closed = True
        if self._loop and self._process == os.getpid():
            with suppress(trio.RunFinishedError):
                self._loop.run_sync_soon(self._scope.cancel)

    def _put(self, piece: Piece) -> None:
        self._outbox.put(piece)
        if self._writer_asleep and self._loop and self._taking:
            self._writer_asleep = False
            self._loop.run_sync_soon(self._writer.unpark)

    def _run(self) -> None:
        trio.run(self._serve)

    async def _serve(self) -> None:
        failure = Refusal(Code.TRANSPORT, "The client was closed.", "Make a new one.")
        self._loop = trio.lowlevel.current_trio_token()
        try:
            if not self._closed:
                with self._scope:
                    await self._converse()
        except Refusal as refusal:
            failure = refusal
        except Exception as error:
            failure = Refusal(Code.TRANSPORT, f"The connection to the hub failed: {error!r}.")
        finally:
            with self._lock:
                self._taking = False
                left, self._waiting = list(self._waiting.values()), {}
            for exchange in left:
                exchange.failure, exchange.sent = failure, self._opened
            wake_all(exchange.waiter for exchange in left)

    async def _converse(self) -> None:
        headers = [("Authorization", f"Bearer {self._token}")]
        async with (
            open_websocket(self._url, headers=headers, max_message_size=MAX_MESSAGE_BYTES) as socket,
            trio.open_nursery() as nursery,
        ):
            self._opened = True
            nursery.start_soon(self._write, socket)
            nursery.start_soon(self._watch, socket)
            await self._read(socket)

    async def _write(self, socket: WebSocketConnection) -> None:
        while True:
            with self._lock:
                message = self._outbox.take() if self._outbox else None
                self._writer_asleep = message is None
            await (socket.send_message(message) if message else self._writer.park())
            self._heard |= message is not None and bool(self._outbox)  # A ping waits behind a long upload.

    async def _read(self, socket: WebSocketConnection) -> None:
        assembler = Assembler(math.inf)
        while True:
            message, answered = await socket.get_message(), []
            self._heard = True
            if not isinstance(message, bytes):
                raise Refusal(Code.PROTOCOL, "The hub sent text on the socket.")
            answers = list(assembler.feed(message))
            with self._lock:
                for number, status, body in answers:
                    if status in (UNREAD, "401"):  # The hub is about to close it.
                        self._taking = False
                    if exchange := self._waiting.pop(number, None):
                        exchange.status, exchange.body = status, body or b""
                        answered.append(exchange.waiter)
            wake_all(answered)

    async def _watch(self, socket: WebSocketConnection) -> None:
        """Keeps proxies from closing an idle socket, and notices a hub that has silently gone."""
        while True:
            await trio.sleep(_PING_SECONDS)
            self._heard = False
            with trio.move_on_after(_PING_SECONDS):
                await socket.ping()
                self._heard = True
            if not self._heard:
                raise Refusal(Code.TRANSPORT, f"The hub did not answer a ping within {_PING_SECONDS} s.")
