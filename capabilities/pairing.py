"""Pairing codes, and the two signed messages of an enrolment."""

from typing import Annotated

import msgspec

from gatepost.protocol.codec import Codec, Message, from_text, to_text
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed

from .keys import Purpose, open_signed
from .trust import TrustedKey

PAIRING_SECONDS = 600
_PREFIX = "gpp_"

DeviceName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]{0,62}\Z")]


class Pairing(Message, frozen=True, array_like=True):
    hub: str
    channel: str
    fingerprint: bytes
    secret: bytes

    def __str__(self) -> str:
        return _PREFIX + to_text(_PAIRING.encode(self))


_PAIRING: Codec[Pairing] = Codec(Pairing, binary=True)


def fingerprint(public_key: bytes) -> bytes:
    return bytes.fromhex(digest_bytes(public_key))


def read_pairing(code: str) -> Pairing:
    try:
        return _PAIRING.decode(from_text("".join(code.split()).removeprefix(_PREFIX)))
    except Refusal:
        raise Refusal(Code.PAIRING_INVALID, "That is not a whole pairing code.") from None


class Enrol(Message, frozen=True):
    secret: bytes
    name: DeviceName


class Enrolled(Message, frozen=True):
    owner: str
    device: str
    name: str
    generation: int
    public_key: bytes
    keys: tuple[TrustedKey, ...]


class Introduction(Message, frozen=True):
    """A signed message with the key that signed it, for one who does not have that key yet."""

    public_key: bytes
    signed: Signed


def verify_enrolled(answer: Introduction, pairing: Pairing, device_key: bytes) -> Enrolled:
    if fingerprint(answer.public_key) != pairing.fingerprint:
        raise Refusal(Code.PAIRING_INVALID, "The hub's key is not the one that the pairing code names.")
    enrolled = open_signed(Enrolled, answer.signed, answer.public_key, Purpose.ENROLLED, pairing.channel)
    if enrolled.public_key != device_key:
        raise Refusal(Code.PROTOCOL, "The hub enrolled another key than this device's.")
    return enrolled
