"""A payload and its path, under the signature of a group. Only the group's own members may verify."""

import msgspec

from gatepost.capabilities.keys import Purpose, open_signed
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed

from ..samples import HUB

_MEMBERS = range(7)
_GROUP = HUB.sign_together(Purpose.CALL, _MEMBERS)
SEEDS = [msgspec.msgpack.encode([signed.payload, signed.signature[64:]]) for signed in _GROUP]


def check(data):
    try:
        payload, path = msgspec.msgpack.decode(data, type=tuple[bytes, bytes])
    except msgspec.DecodeError:
        raise Refusal(Code.PROTOCOL) from None
    signed = Signed(HUB.id, payload, _GROUP[0].signature[:64] + path)
    assert open_signed(int, signed, HUB.public_key, Purpose.CALL, HUB.channel) in _MEMBERS
    assert signed in _GROUP
