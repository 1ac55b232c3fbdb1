"""One response, as bytes."""

import time
from collections.abc import Iterable
from email.utils import formatdate
from functools import lru_cache

from hypercorn.utils import suppress_body

from .requests import Head


class Response:
    """Raises `ValueError` sooner than write what a client could take for more than one response."""

    __slots__ = ("_chunked", "_ended", "_left", "head", "last")

    def __init__(self, request: Head, status: int, headers: Iterable[tuple[bytes, bytes]], last: bool) -> None:
        lines, fields = [b"HTTP/1.1 %d " % status, _date(int(time.time()))], {}
        for name, value in headers:
            lines.append(b"%b: %b" % (name, value))
            fields[name.lower()] = value
        length = b"0" if suppress_body(request.method, status) else fields.get(b"content-length")
        self._left = None if length is None else int(length)
        self._chunked = length is None and request.version == "1.1"
        self.last = last or not request.keep_alive or fields.get(b"connection") == b"close"
        """The connection closes after it."""
        self._ended = False
        if self._chunked:
            lines.append(b"transfer-encoding: chunked")
        if self.last and b"connection" not in fields:
            lines.append(b"connection: close")
        self.head = head = b"\r\n".join(lines) + b"\r\n\r\n"
        if not head.count(b"\r") == head.count(b"\n") == len(lines) + 1 or b"\0" in head:
            raise ValueError("A response's header holds a line break or a NUL.")

    @property
    def whole(self) -> bool:
        return self._left == 0 or (self._ended and self._left is None)

    def body(self, data: bytes) -> bytes:
        if self._left is not None:
            if len(data) > self._left:
                raise ValueError("A response's body is longer than it declared.")
            self._left -= len(data)
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked and data else data

    def end(self) -> bytes:
        self._ended = True
        return b"0\r\n\r\n" if self._chunked else b""


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return b"date: " + formatdate(second, usegmt=True).encode()
