"""Ed25519 signatures. Each covers a purpose and a channel, so none can be used for another."""

from enum import StrEnum
from typing import TypeVar

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.orders import read

T = TypeVar("T")

KEY_BYTES = 32
_SIGNATURE_BYTES = 64


class Purpose(StrEnum):
    ENROL = "enrol"
    ENROLLED = "enrolled"
    CHALLENGE = "challenge"
    LEASE_PROOF = "lease-proof"
    LINK_TICKET = "link-ticket"
    LEASE_GRANT = "lease-grant"
    GESTURE = "gesture"
    CALL = "call"
    RECEIPT = "receipt"
    NARROWING = "narrowing"
    KEY_UPDATE = "key-update"
    ACTION_DONE = "action-done"


def key_id(public_key: bytes) -> str:
    return digest_bytes(public_key)[:16]


class Signer:
    def __init__(self, seed: bytes, channel: str) -> None:
        self.public_key, self._secret = crypto_sign_seed_keypair(seed)
        self.id = key_id(self.public_key)
        self.channel = channel

    def sign(self, purpose: Purpose, message: object) -> Signed:
        return self.sign_bytes(purpose, to_json(message))

    def sign_bytes(self, purpose: Purpose, payload: bytes) -> Signed:
        signed = crypto_sign(_covered(purpose, self.channel, payload), self._secret)
        return Signed(self.id, payload, signed[:_SIGNATURE_BYTES])


def open_signed(kind: type[T], signed: Signed, public_key: bytes, purpose: Purpose, channel: str) -> T:
    """Verifies the bytes that were received, and only then parses them."""
    try:
        if len(signed.signature) != _SIGNATURE_BYTES or len(public_key) != KEY_BYTES:
            raise BadSignatureError
        crypto_sign_open(signed.signature + _covered(purpose, channel, signed.payload), public_key)
    except BadSignatureError:
        raise Refusal(Code.BAD_SIGNATURE, f"The signature on a {purpose} message does not verify.") from None
    return read(kind, signed.payload)


def _covered(purpose: Purpose, channel: str, payload: bytes) -> bytes:
    return f"gatepost/1\0{purpose}\0{channel}\0".encode() + payload
