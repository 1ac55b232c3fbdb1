"""One end of the link: frames over a WebSocket, the same at the hub and the runner.

Frames that are posted together leave in one message. Small ones go first; the others take turns, a chunk at a time,
so a large body delays neither a lease's renewal nor a revocation, and frames may overtake each other. `ask` is a
request with an answer, in either direction. An `Ack` holds nobody up, so it waits a moment for other frames to go with.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NoReturn, TypeVar

import msgspec
import structlog
import trio

from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import BATCH, CHUNK_BYTES, FRAME, Ack, Answer, AnyFrame, Ask, Chunk, Goodbye, Progress
from gatepost.protocol.orders import Order, Request, read

from .actors.mailbox import Promise
from .actors.reminder import Reminder
from .actors.supervisor import sole_refusal
from .clock import steady_ms

T = TypeVar("T")
log = structlog.get_logger()

_SMALL_BYTES = 4096
_OPEN_STREAMS = 4  # Bounds what the other end holds in pieces.
_BACKLOG = 20_000
_PROGRESS_BACKLOG = 1_000
_OPEN_ASKS = 512
_ACK_SECONDS, _WAITING_ACKS = 0.02, 64


@dataclass(slots=True)
class _Outgoing:
    id: int
    data: bytes
    sent: int = 0


@dataclass(slots=True)
class _Incoming:
    size: int
    began: int
    held: int = 0
    parts: list[bytes] = field(default_factory=list)


class Wire:
    """`send` and `receive` carry one binary message each, and raise a `Refusal` once the socket is gone."""

    def __init__(
        self,
        send: Callable[[bytes], Awaitable[None]],
        receive: Callable[[], Awaitable[bytes]],
        max_frame_bytes: int,
        clock: Callable[[], int] = steady_ms,
    ) -> None:
        self._send, self._receive, self._max_frame_bytes, self._clock = send, receive, max_frame_bytes, clock
        self._ids = count()
        self._small: deque[bytes] = deque()
        self._turns: deque[_Outgoing] = deque()
        self._waiting: deque[_Outgoing] = deque()
        self._streaming = 0
        self._incoming: dict[int, _Incoming] = {}
        self._writer = trio.lowlevel.ParkingLot()
        self._acks = Reminder(_ACK_SECONDS)
        self._asked: dict[int, Promise[bytes]] = {}
        self._answering = 0
        self._scope = trio.CancelScope()
        self.ended: Refusal | None = None
        """Why the wire has closed, or is about to."""
        self.parted = False
        """The other end said goodbye."""

    @property
    def receiving_since(self) -> int:
        """No frame that is yet to be delivered began to arrive before this."""
        return min((stream.began for stream in self._incoming.values()), default=self._clock())

    @property
    def queued_bytes(self) -> int:
        """Of the long frames that have yet to leave."""
        return sum(len(stream.data) for queue in (self._turns, self._waiting) for stream in queue)

    def post(self, frame: AnyFrame) -> None:
        """Queues a frame. It is lost if the wire closes first."""
        backlog = len(self._small) + len(self._turns) + len(self._waiting)
        if self.ended or (backlog > _PROGRESS_BACKLOG and type(frame) is Progress):
            return
        if backlog > _BACKLOG:
            self.close(Refusal(Code.TRANSPORT, "The other end has stopped reading."))
            return
        data = to_msgpack(frame)
        if len(data) <= _SMALL_BYTES:
            self._small.append(data)
        else:
            (self._turns if len(data) <= CHUNK_BYTES else self._waiting).append(_Outgoing(next(self._ids), data))
        if type(frame) is not Ack or backlog >= _WAITING_ACKS:
            self._writer.unpark()
        else:
            self._acks.set()

    async def ask(self, request: Request, kind: type[T]) -> T:
        return read(kind, await self.order(Order.of(request)))

    async def order(self, order: Order) -> bytes:
        """Raises the other end's refusal, or why the wire closed."""
        if self.ended:
            raise self.ended
        number = next(self._ids)
        self._asked[number] = answer = Promise[bytes]()
        try:
            self.post(Ask(number, order))
            return await answer.wait()
        finally:
            del self._asked[number]

    def close(self, reason: Refusal) -> None:
        """Tells the other end why, if that takes no time, and makes `serve` raise the reason."""
        if not self.ended:
            self.ended = reason
            self._small.append(to_msgpack(Goodbye(reason.problem)))
            self._writer.unpark()
            self._scope.relative_deadline = 1

    async def serve(
        self,
        deliver: Callable[[AnyFrame, int], Awaitable[None]],
        answer: Callable[[Order], Awaitable[bytes]],
    ) -> NoReturn:
        """Gives `deliver` each frame, with the time at which it began to arrive. Ends by raising why it ended."""
        try:
            with sole_refusal(), self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    nursery.start_soon(self._acks.serve, self._hurry)
                    while not self.ended:
                        await self._read(nursery, deliver, answer)
                    await trio.sleep_forever()
        except Refusal as refusal:
            self.ended = self.ended or refusal
        finally:
            self.ended = self.ended or Refusal(Code.TRANSPORT, "The link closed.")
            for promise in self._asked.values():
                promise.refuse(self.ended)
        raise self.ended

    async def _read(
        self,
        nursery: trio.Nursery,
        deliver: Callable[[AnyFrame, int], Awaitable[None]],
        answer: Callable[[Order], Awaitable[bytes]],
    ) -> None:
        message = await self._receive()
        now = self._clock()
        try:
            for piece in BATCH.decode(message):
                frame, began = self._join(piece, now) if type(piece) is Chunk else (piece, now)
                match frame:
                    case None:
                        pass
                    case Ask():
                        self._answering += 1
                        nursery.start_soon(self._answer, frame, answer, self._answering > _OPEN_ASKS)
                    case Answer():
                        if promise := self._asked.get(frame.id):
                            promise.refuse(Refusal.of(frame.problem)) if frame.problem else promise.keep(frame.body)
                    case Goodbye():
                        self.ended, self.parted = self.ended or Refusal.of(frame.problem), True
                        self._scope.cancel()
                    case _:
                        await deliver(frame, began)
        except Refusal as refusal:
            self.close(refusal)

    def _join(self, chunk: Chunk, now: int) -> tuple[AnyFrame | None, int]:
        if chunk.size > self._max_frame_bytes:
            why = f"A frame on the link is longer than the {self._max_frame_bytes} bytes that its receiver allows."
            remedy = "Give hub and runner the same max_argument_bytes, max_result_bytes and max_webhook_bytes."
            raise Refusal(Code.TOO_LARGE, why, remedy)
        stream = self._incoming.setdefault(chunk.stream, _Incoming(chunk.size, now))
        stream.parts.append(chunk.data)
        stream.held += len(chunk.data)
        if stream.held == stream.size:
            del self._incoming[chunk.stream]
            return FRAME.decode(b"".join(stream.parts)), stream.began
        if stream.held > stream.size or len(chunk.data) != CHUNK_BYTES or len(self._incoming) > _OPEN_STREAMS:
            raise Refusal(Code.PROTOCOL, "The chunks of a frame do not fit together.")
        return None, now

    async def _answer(self, ask: Ask, answer: Callable[[Order], Awaitable[bytes]], overloaded: bool) -> None:
        try:
            if overloaded:
                raise Refusal(Code.OVERLOADED)
            self.post(Answer(ask.id, await answer(ask.order)))
        except Refusal as refusal:
            self.post(Answer(ask.id, problem=refusal.problem))
        except Exception:
            log.exception("operation failed", operation=ask.order.operation)
            self.post(Answer(ask.id, problem=Refusal(Code.INTERNAL).problem))
        finally:
            self._answering -= 1

    async def _write(self) -> None:
        while self._small or not self.ended:
            self._acks.clear()
            if frames := self._gather():
                await self._send(to_msgpack(frames))
            else:
                await self._writer.park()
        self._scope.cancel()

    async def _hurry(self) -> None:
        self._writer.unpark()

    def _gather(self) -> list[msgspec.Raw | Chunk]:
        frames: list[msgspec.Raw | Chunk] = []
        size = 0
        while self._small and size < CHUNK_BYTES:
            frames.append(msgspec.Raw(data := self._small.popleft()))
            size += len(data)
        while self._waiting and self._streaming < _OPEN_STREAMS:
            self._turns.append(self._waiting.popleft())
            self._streaming += 1
        room = CHUNK_BYTES
        while self._turns and room > 0 and not self.ended:
            stream = self._turns.popleft()
            part = stream.data[stream.sent : stream.sent + CHUNK_BYTES]
            frames.append(Chunk(stream.id, len(stream.data), part))
            stream.sent += len(part)
            room -= len(part)
            if stream.sent < len(stream.data):
                self._turns.append(stream)
            elif len(stream.data) > CHUNK_BYTES:
                self._streaming -= 1
        return frames
