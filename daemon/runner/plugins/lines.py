"""Splits a provider's output into messages, holding at most a limit of any one."""

import re
from typing import NamedTuple

_EDGE = 1024
_MEMBER = rb'"(?:jsonrpc|id|method)"\s*:\s*(?:"[^"\\]*"|-?\d{1,18})\s*'
_OPENING = re.compile(rb'\s*\{\s*((?:%s,\s*)*)"(result|error|params)"' % _MEMBER)
_CLOSING = re.compile(rb"((?:,\s*%s)+)\}\s*\Z" % _MEMBER)
_ID = re.compile(rb'"id"\s*:\s*(?:"([^"\\]*)"|(-?\d+))')


class Stub(NamedTuple):
    """The two ends of a message that was too long, or too broken, to parse."""

    head: bytes
    tail: bytes

    @classmethod
    def of(cls, message: bytes) -> "Stub":
        return cls(message[:_EDGE], message[-_EDGE:])

    def identify(self) -> tuple[int | str, bool] | None:
        """Its id, and whether it is an answer. A message has one large member, so the id is at one end or the other."""
        if not (opening := _OPENING.match(self.head)):
            return None
        closing = _CLOSING.search(self.tail)
        if not (found := _ID.search(opening[1] + (closing[1] if closing else b""))):
            return None
        return int(found[2]) if found[2] else found[1].decode(errors="replace"), opening[2] != b"params"


class Lines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._stub: Stub | None = None

    def feed(self, chunk: bytes) -> list[bytes | Stub]:
        *ended, rest = chunk.split(b"\n") if b"\n" in chunk else [chunk]  # Searching is far quicker than splitting.
        lines = [self._end(part) if self._size or len(part) > self._limit else part for part in ended]
        if rest:
            self._hold(rest)
        return lines

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        if self._stub:
            self._stub = Stub(self._stub.head, (self._stub.tail + part[-_EDGE:])[-_EDGE:])
            return
        self._parts.append(part)
        if self._size > self._limit:
            head = b"".join(piece[:_EDGE] for piece in self._parts[:_EDGE])
            tail = b"".join(piece[-_EDGE:] for piece in self._parts[-_EDGE:])
            self._stub, self._parts = Stub(head[:_EDGE], tail[-_EDGE:]), []

    def _end(self, part: bytes) -> bytes | Stub:
        self._hold(part)
        line = self._stub or b"".join(self._parts)
        self._parts, self._size, self._stub = [], 0, None
        return line
