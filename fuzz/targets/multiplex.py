"""Messages of the Python client's socket, in a row."""

import msgspec

from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.multiplex import CANCEL, Assembler, Piece

_LIMIT = 40
_HEAD = "POST /v1/sessions"
_MESSAGES = [
    [Piece(1, _HEAD, b"a" * 20, True), Piece(2, _HEAD, b"{}")],
    [Piece(1, _HEAD, b"b" * 20), Piece(2, CANCEL, b"")],
]

SEEDS = [to_msgpack([to_msgpack(pieces) for pieces in _MESSAGES])]


def check(data):
    try:
        messages = msgspec.msgpack.decode(data, type=list[bytes])
    except msgspec.DecodeError:
        raise Refusal(Code.PROTOCOL) from None
    assembler = Assembler(_LIMIT)
    for message in messages:
        assert all(body is None or len(body) <= _LIMIT for _, _, body in assembler.feed(message))
