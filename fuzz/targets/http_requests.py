"""A connection's bytes. Where they are cut changes nothing, and what h11 also accepts, it must read the same way."""

from contextlib import suppress
from http import HTTPStatus
from zlib import crc32

import h11

from gatepost.daemon.hub.http1.requests import End, Head, Requests

_POST = b"POST /mcp?a=%20 HTTP/1.1\r\nHost: x\r\nX-Empty:\r\nAccept:  a, b \t\r\n"
SEEDS = [
    b"GET / HTTP/1.1\r\nHost: x\r\n\r\nHEAD /a HTTP/1.0\r\n\r\n",
    _POST + b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\nhi" + _POST + b"Connection: close\r\n\r\n",
    _POST + b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nhi\r\n1\r\n!\r\n0\r\nTrailer: t\r\n\r\n" + _POST + b"\r\n",
    _POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi" + _POST + b"\r\n",
    b"GET / HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n\x82\x80abcd",
]


def check(data):
    ours = read(data, len(data) or 1)
    assert ours == read(data, 1 + len(data) // 100 + crc32(data) % 30)
    for (head, body, end), theirs in zip(ours, read_with_h11(data), strict=False):
        if end is End.OF_BODY:
            assert (head.method.encode(), head.target, head.version.encode(), _passed_on(head.headers), body) == theirs


def read(data, step):
    """Each request's head and body, and the piece that ended it."""
    requests, found = Requests(), [[None, b"", None]]
    for piece in (piece for at in range(0, len(data), step) for piece in requests.read(data[at : at + step])):
        if isinstance(piece, Head):
            found[-1][0] = piece
        elif isinstance(piece, bytes):
            found[-1][1] += piece
        else:
            found[-1][2] = piece
            found += [] if isinstance(piece, HTTPStatus) else [[None, b"", None]]
    return found


def read_with_h11(data):
    with suppress(h11.RemoteProtocolError):
        while data:
            connection, body = h11.Connection(h11.SERVER), b""
            connection.receive_data(data)
            request = connection.next_event()
            while isinstance(event := connection.next_event(), h11.Data):
                body += event.data
            if not isinstance(event, h11.EndOfMessage):
                return
            yield request.method, request.target, request.http_version, _passed_on(request.headers), body
            data = connection.trailing_data[0]


def _passed_on(headers):
    """Less an upgrade that was declined, and a coding whose case h11 changes."""
    return [(name, value) for name, value in headers if name not in (b"upgrade", b"transfer-encoding")]
