"""The client's half of JSON-RPC with one provider, apart from how the bytes travel.

A request ends in one of two ways. `Unsent`, or its guard's refusal, means that no byte of it left. Once one has left,
it always gets an `Answer`, if only to say that the real one was lost.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from typing import Protocol

import msgspec
import trio

from gatepost.daemon.actors.mailbox import Promise
from gatepost.protocol import mcp
from gatepost.protocol.codec import MALFORMED, Json, to_json
from gatepost.protocol.errors import Code, Refusal

from .lines import Stub

Guard = Callable[[], None]

_ABSENT, _NULL = msgspec.Raw(), msgspec.Raw(b"null")
_MOST_REQUESTS = 512  # That a provider may have open with us.


class Unsent(Refusal):
    def __init__(self, cause: str = "") -> None:
        super().__init__(Code.PROVIDER_UNAVAILABLE)
        self.cause = cause
        """For the device alone."""


class Answer(msgspec.Struct, frozen=True):
    """A result or an error, as JSON that nobody has checked, or else the reason why there is neither."""

    result: bytes = b""
    error: bytes = b""
    fault: Code | None = None
    status: int | None = None
    """The HTTP status, where that was no success."""


LOST = Answer(fault=Code.UNCERTAIN)


class Listener(Protocol):
    def notified(self, method: str, params: bytes) -> None: ...

    async def asked(self, method: str, params: bytes) -> Json:
        """The result, or an `RpcError`."""

    def overheard(self, line: bytes) -> None:
        """Takes output that is no message."""


class _Envelope(msgspec.Struct):
    id: mcp.RequestId | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"{}")
    result: msgspec.Raw = _ABSENT
    error: msgspec.Raw = _NULL


_decode = msgspec.json.Decoder(_Envelope | list[_Envelope]).decode


class Exchange(Promise[Answer]):
    """One outgoing message. It has an id if it is a request."""

    __slots__ = ("guard", "id", "sent")

    def __init__(self, request_id: int | None, guard: Guard | None) -> None:
        super().__init__()
        self.id, self.guard, self.sent = request_id, guard, False


class Peer(ABC):
    def __init__(self, listener: Listener, nursery: trio.Nursery, limit: int) -> None:
        self.closed = False
        """It takes no more requests."""
        self.version: str | None = None
        """The revision that a legacy handshake agreed."""
        self._listener, self._nursery, self._limit = listener, nursery, limit
        self._ids = count(1)
        self._open: dict[mcp.RequestId | None, Exchange] = {}
        self._serving = 0

    async def request(
        self, method: str, params: Json, guard: Guard | None = None, headers: dict[str, str] | None = None
    ) -> Answer:
        """`guard` runs just before the first byte leaves, maybe more than once. Cancelling tells the provider."""
        if self.closed:
            raise Unsent
        request_id = next(self._ids)
        self._open[request_id] = exchange = Exchange(request_id, guard)
        try:
            await self._transmit(exchange, mcp.request(request_id, method, params), headers)
            return await exchange.wait()
        finally:
            del self._open[request_id]
            if not exchange.answered:
                exchange.keep(LOST)  # So that it is not sent after all.
                if exchange.sent and guard:
                    self._cancel(request_id)

    async def notify(self, method: str, params: Json) -> None:
        await self._tell(mcp.notification(method, params))

    async def watch(self) -> None:
        """Receives a legacy server's notifications, where they need a stream of their own."""
        await trio.lowlevel.checkpoint()

    @abstractmethod
    async def _transmit(self, exchange: Exchange, message: Json, headers: dict[str, str] | None) -> None:
        """Sees to it that the exchange is answered or refused, now or later."""

    @abstractmethod
    async def _tell(self, message: Json) -> None:
        """Sends a message that gets no answer, if it can."""

    @abstractmethod
    def _cancel(self, request_id: int) -> None: ...

    def close(self) -> None:
        self.closed = True
        for exchange in self._open.values():
            if exchange.sent:
                exchange.keep(LOST)
            else:
                exchange.refuse(Unsent())

    def _receive(self, line: bytes | Stub) -> None:
        if isinstance(line, Stub):
            self._reject(line, Code.RESULT_TOO_LARGE)
            return
        try:
            parsed = _decode(line)
        except MALFORMED:
            if line.strip():
                self._reject(Stub.of(line), Code.RESULT_INVALID)
            return
        for message in parsed if isinstance(parsed, list) else (parsed,):
            if message.method is None:
                if (exchange := self._open.get(message.id)) and exchange.sent:
                    failed = message.error != _NULL
                    exchange.keep(Answer(error=bytes(message.error)) if failed else Answer(bytes(message.result)))
                elif message.id is None:
                    self._listener.overheard(line)
            elif message.id is None:
                self._listener.notified(message.method, bytes(message.params))
            else:
                self._serve(message.id, message.method, bytes(message.params))

    def _reject(self, stub: Stub, fault: Code) -> None:
        match stub.identify():
            case request_id, True if (exchange := self._open.get(request_id)) and exchange.sent:
                exchange.keep(Answer(fault=fault))
            case request_id, False:
                self._serve(request_id, None, b"")
            case _:
                self._listener.overheard(stub.head)

    def _serve(self, request_id: mcp.RequestId, method: str | None, params: bytes) -> None:
        if self._serving < _MOST_REQUESTS:
            self._serving += 1
            self._nursery.start_soon(self._respond, request_id, method, params)
        else:
            self._listener.overheard(to_json({"unanswered": method, "reason": "too many requests at once"}))

    async def _respond(self, request_id: mcp.RequestId, method: str | None, params: bytes) -> None:
        try:
            if method is None:
                raise mcp.RpcError(mcp.RpcCode.INVALID_REQUEST, "The request is malformed or past max_result_bytes.")
            response = mcp.answer(request_id, await self._listener.asked(method, params))
        except mcp.RpcError as error:
            response = error.answer(request_id)
        await self._tell(response)
        self._serving -= 1
