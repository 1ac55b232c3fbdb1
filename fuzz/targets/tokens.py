"""An agent token as it is pasted, and a block of caveats that its holder has really signed."""

import msgspec

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.tokens import Expires, OneOf, Range, Tools, Under, mint, narrow, verify_token
from gatepost.protocol.codec import from_text, to_text

from ..samples import ID

_ROOT, _ROOT_KEY = mint("stable", ID, ID, b"r" * 32)
_CAVEATS = (Tools(("notes__*",)), Expires(9.5), OneOf.of("n", 1), Range("n", 0, 2.5), Under("path", "/a"))
_NARROWED = from_text(narrow(_ROOT, _CAVEATS, b"n" * 32)[4:])
*_HEAD, [[_BLOCK, _]] = msgspec.msgpack.decode(_NARROWED)

SEEDS = [_NARROWED, _BLOCK]


def check(data):
    if resigned := data.startswith(b"{"):
        signature = Signer(b"r" * 32, "stable").sign_bytes(Purpose.NARROWING, data).signature
        data = msgspec.msgpack.encode([*_HEAD, [[data, signature]]])
    chain = verify_token("gpa_" + to_text(data))
    assert resigned or chain.root_key != _ROOT_KEY or chain.caveats == _CAVEATS
    chain.allows_tool("notes__save")
    chain.check_arguments({"n": 1, "path": "/a/b"})
