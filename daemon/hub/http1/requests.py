"""From a connection's bytes to its requests. llhttp parses; this adds the limits and the rules that it leaves open."""

from collections.abc import Iterator
from enum import Enum
from http import HTTPStatus

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

HEAD_BYTES = 64 << 10
HEAD_FIELDS = 256
_STEP_BYTES = 8 << 10
_LENGTH_DIGITS = 20


class Head(msgspec.Struct, frozen=True):
    method: str
    target: bytes
    version: str
    headers: list[tuple[bytes, bytes]]
    keep_alive: bool = False
    expects_continue: bool = False
    websocket: bool = False
    """All the bytes that follow are the WebSocket's."""


class End(Enum):
    OF_BODY = 0


Piece = Head | bytes | End | HTTPStatus
"""A status refuses the request, and is the last piece."""


class Requests:
    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._parser = HttpRequestParser(self)
        self._target, self._headers = b"", list[tuple[bytes, bytes]]()
        self._unfinished = 0
        """Bytes since the last piece. httptools holds a head or a trailer whole, however long."""
        self._body_left = 0
        self._upgrade: Head | None = None
        self._refused = False

    def read(self, data: bytes) -> Iterator[Piece]:
        """Parses a step at a time, as its pieces are taken: parsed, pipelined requests are twenty times their size."""
        rest = memoryview(data)
        while rest and not self._refused:
            if self._upgrade:
                yield bytes(rest)
                return
            rest = rest[self._parse(rest[: max(_STEP_BYTES, self._body_left)]) :]
            if self._upgrade and not self._upgrade.websocket:
                self._decline(self._upgrade)
            pieces, self._pieces = self._pieces, []
            yield from pieces

    def _parse(self, data: bytes | memoryview) -> int:
        """How many bytes it took."""
        self._unfinished += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            return int(upgrade.args[0])
        except HttpParserError:
            self._refuse(HTTPStatus.BAD_REQUEST)
        if self._unfinished > HEAD_BYTES:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        return len(data)

    def _decline(self, head: Head) -> None:
        """httptools skips the body of any request for an upgrade, such as Java's to h2c. So it is asked again."""
        fields = b"".join(b"%b: %b\r\n" % field for field in head.headers if field[0] != b"upgrade")
        self._upgrade, self._parser = None, HttpRequestParser(self)
        self._parse(b"%b %b HTTP/%b\r\n%b\r\n" % (head.method.encode(), head.target, head.version.encode(), fields))

    def _refuse(self, status: HTTPStatus) -> None:
        self._add(status)
        self._refused = True

    def _add(self, piece: Piece) -> None:
        self._unfinished = 0
        if not self._refused:
            self._pieces.append(piece)

    # httptools calls these.

    def on_message_begin(self) -> None:
        self._target, self._headers = b"", []

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))
        if len(self._headers) > HEAD_FIELDS:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)

    def on_headers_complete(self) -> None:
        parser, headers, self._headers = self._parser, self._headers, []  # Trailers must not join them.
        method, version, fields = parser.get_method().decode(), parser.get_http_version(), dict(headers)
        upgrade, current = parser.should_upgrade(), version == "1.1"
        head = Head(
            method,
            self._target,
            version,
            headers,
            keep_alive=current and parser.should_keep_alive(),
            expects_continue=current and fields.get(b"expect", b"").lower() == b"100-continue",
            websocket=upgrade and method == "GET" and fields[b"upgrade"].lower() == b"websocket",
        )
        if status := _objection(head, fields):
            self._refuse(status)
        elif upgrade:
            self._upgrade = head
        else:
            self._body_left = int(fields.get(b"content-length", 0))
        if head.websocket or not upgrade:
            self._add(head)

    def on_body(self, part: bytes) -> None:
        self._body_left -= len(part)
        self._add(part)

    def on_message_complete(self) -> None:
        if any(name.endswith(b"connection") for name, _ in self._headers):  # llhttp would obey it, though a trailer.
            self._refuse(HTTPStatus.BAD_REQUEST)
        if not self._upgrade:
            self._add(End.OF_BODY)


def _objection(head: Head, fields: dict[bytes, bytes]) -> HTTPStatus | None:
    """Refuses what a proxy in front might read another way."""
    if head.version not in ("1.1", "1.0"):
        return HTTPStatus.HTTP_VERSION_NOT_SUPPORTED
    coding = fields.get(b"transfer-encoding")
    if head.method == "CONNECT" or (coding is not None and (coding.lower(), head.version) != (b"chunked", "1.1")):
        return HTTPStatus.NOT_IMPLEMENTED
    names = [name for name, _ in head.headers] if len(fields) < len(head.headers) else []
    if (
        not head.target.isascii()
        or (b"host" not in fields and head.version == "1.1")
        or names.count(b"host") > 1
        or names.count(b"transfer-encoding") > 1
        or len(fields.get(b"content-length", b"")) > _LENGTH_DIGITS
    ):
        return HTTPStatus.BAD_REQUEST
    return None
