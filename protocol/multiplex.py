"""Many requests and answers on one WebSocket.

A WebSocket message is a MessagePack list of pieces. Whatever has queued leaves in one message. A large body is cut
up, and each message carries at most one cut, so small ones pass it. Only one body is in cuts at a time.
"""

from collections import deque
from collections.abc import Iterator
from typing import Annotated

import msgspec

from .codec import MALFORMED, to_msgpack
from .errors import Code, Refusal
from .frames import CHUNK_BYTES

CANCEL = "CANCEL"
"""The head of a request to stop waiting for an answer. None is then sent."""
UNREAD = "421"
"""The head of an answer from a hub that is stopping. The request was not looked at, and can go on a new socket."""


class Piece(msgspec.Struct, array_like=True, gc=False):
    id: int
    head: Annotated[str, msgspec.Meta(max_length=4096)]
    """`METHOD /path?query`, or an answer's HTTP status."""
    data: bytes
    more: bool = False


_decode = msgspec.msgpack.Decoder(list[Piece]).decode


class Outbox:
    def __init__(self) -> None:
        self._small: deque[Piece] = deque()
        self._large: deque[Piece] = deque()
        self._cut_at = 0
        self.size = 0
        """The bytes of the bodies that it holds."""

    def __len__(self) -> int:
        return len(self._small) + len(self._large)

    def put(self, piece: Piece) -> None:
        """Pieces with one id keep their order."""
        large = len(piece.data) > CHUNK_BYTES or (self._large and any(other.id == piece.id for other in self._large))
        (self._large if large else self._small).append(piece)
        self.size += len(piece.data)

    def take(self) -> bytes:
        """The next WebSocket message."""
        pieces, size = [], 0
        while self._small and size < CHUNK_BYTES:
            pieces.append(piece := self._small.popleft())
            size += len(piece.data) + len(piece.head) + 32
            self.size -= len(piece.data)
        if self._large:
            whole, start = self._large[0], self._cut_at
            more = start + CHUNK_BYTES < len(whole.data)
            pieces.append(Piece(whole.id, whole.head, whole.data[start : start + CHUNK_BYTES], more))
            self._cut_at = start + CHUNK_BYTES if more else 0
            if not more:
                self.size -= len(self._large.popleft().data)
        return to_msgpack(pieces)


class Assembler:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._id: int | None = None
        self._cuts: list[bytes] = []
        self._size: float = 0

    @property
    def holding(self) -> bool:
        return bool(self._cuts)

    def drop(self) -> int:
        """Gives up the body that it is holding, with all of it that is yet to come. Returns its id."""
        assert self._id is not None
        self._cuts, self._size = [], self._limit + 1
        return self._id

    def feed(self, message: bytes) -> Iterator[tuple[int, str, bytes | None]]:
        """Each id, head and whole body. A body is None as soon as it is past the limit, and its rest is dropped."""
        try:
            pieces = _decode(message)
        except MALFORMED as error:
            raise Refusal(Code.PROTOCOL, f"A message is malformed: {error}") from None
        for piece in pieces:
            if piece.id != self._id and not piece.more:
                yield piece.id, piece.head, piece.data if len(piece.data) <= self._limit else None
                continue
            if self._id not in (None, piece.id):
                raise Refusal(Code.PROTOCOL, "Two bodies came in cuts at once.")
            dropping = self._size > self._limit
            self._id, self._size = piece.id, self._size + len(piece.data)
            if self._size > self._limit:
                self._cuts.clear()
                if not dropping:
                    yield piece.id, piece.head, None
            else:
                self._cuts.append(piece.data)
                if not piece.more:
                    yield piece.id, piece.head, b"".join(self._cuts)
            if not piece.more:
                self._id, self._cuts, self._size = None, [], 0
