"""Ed25519 signatures. Each covers a purpose and a channel, so none can be used for another.

Signing and verifying are the dearest part of a call, so calls that leave together share a signature, and so do their
receipts. It covers the root of their group, and each one's `signature` goes on with its own path to that root.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import TypeVar

from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.orders import read

from .groups import GROUP_SIZE, climb, grow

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


_GROUPS = {Purpose.CALL: "call-group", Purpose.RECEIPT: "receipt-group"}
"""The purpose under which a group's root is signed."""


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
        return Signed(self.id, payload, self._signature(purpose, payload))

    def sign_together(self, purpose: Purpose, messages: Sequence[object]) -> list[Signed]:
        signed = []
        for start in range(0, len(messages), GROUP_SIZE):
            payloads = list(map(to_json, messages[start : start + GROUP_SIZE]))
            if len(payloads) == 1:
                signed.append(self.sign_bytes(purpose, payloads[0]))
            else:
                root, paths = grow(payloads)
                shared = self._signature(_GROUPS[purpose], root)
                signed += [Signed(self.id, own, shared + path) for own, path in zip(payloads, paths, strict=True)]
        return signed

    def _signature(self, purpose: str, payload: bytes) -> bytes:
        return crypto_sign(_covered(purpose, self.channel, payload), self._secret)[:_SIGNATURE_BYTES]


def open_signed(kind: type[T], signed: Signed, public_key: bytes, purpose: Purpose, channel: str) -> T:
    """Verifies the bytes that were received, and only then parses them."""
    signature, path = signed.signature[:_SIGNATURE_BYTES], signed.signature[_SIGNATURE_BYTES:]
    try:
        if len(signature) != _SIGNATURE_BYTES or len(public_key) != KEY_BYTES:
            raise BadSignatureError
        if not path:
            crypto_sign_open(signature + _covered(purpose, channel, signed.payload), public_key)
        elif purpose in _GROUPS and (root := climb(signed.payload, path)):
            _open_root(signature + _covered(_GROUPS[purpose], channel, root), public_key)
        else:
            raise BadSignatureError
    except BadSignatureError:
        raise Refusal(Code.BAD_SIGNATURE, f"The signature on a {purpose} message does not verify.") from None
    return read(kind, signed.payload)


_open_root = lru_cache(maxsize=256)(crypto_sign_open)  # Signatures alone, which cannot go stale.


def _covered(purpose: str, channel: str, payload: bytes) -> bytes:
    return f"gatepost/1\0{purpose}\0{channel}\0".encode() + payload
