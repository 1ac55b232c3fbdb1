"""The hub's key folder: its signing keys, and the secret from which its other keys are derived."""

import hmac
import os
from contextlib import suppress
from pathlib import Path
from secrets import token_bytes, token_hex

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from gatepost.capabilities.keys import KEY_BYTES, Signer
from gatepost.capabilities.trust import Trust, TrustedKey, trust_for
from gatepost.daemon.clock import wall_ms
from gatepost.daemon.home import write_private
from gatepost.protocol.codec import Message, to_json
from gatepost.protocol.errors import Code, Refusal


class StoredKey(Message, frozen=True):
    seed: bytes
    not_after: int | None = None
    revoked: bool = False


class KeyFile(Message, frozen=True):
    channel: str
    secret: bytes
    keys: tuple[StoredKey, ...]
    """Oldest first."""


class HubKeys:
    def __init__(self, folder: Path, channel: str) -> None:
        self.path = folder / "keys.json"
        self.channel = channel
        if not self.path.exists():
            self._create(folder)
        self.reload()

    def reload(self) -> None:
        try:
            stored = msgspec.json.decode(self.path.read_bytes(), type=KeyFile)
            signers = [Signer(key.seed, self.channel) for key in stored.keys]
        except (OSError, ValueError, CryptoError) as error:
            raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{self.path} cannot be used: {error}") from None
        if stored.channel != self.channel:
            raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{self.path} belongs to the channel {stored.channel}.")
        self._secret, self._signers = stored.secret, signers
        self.trusted = tuple(
            TrustedKey(signer.id, signer.public_key, not_after=key.not_after, revoked=key.revoked)
            for signer, key in zip(signers, stored.keys, strict=True)
        )

    @property
    def signer(self) -> Signer:
        now = wall_ms()
        for signer, key in zip(reversed(self._signers), reversed(self.trusted), strict=True):
            if key.valid_at(now):
                return signer
        raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, "Every signing key of the hub is revoked or out of date.")

    def trust(self, url: str) -> Trust:
        """For checking what this hub, or another of its pods, has signed."""
        return trust_for(self.channel, url, self.trusted)

    def derive(self, purpose: str) -> bytes:
        """A 32-byte key that is the same on every pod, and outlives a rotation."""
        return hmac.digest(self._secret, f"{self.channel}\0{purpose}".encode(), "sha256")

    def seal(self, purpose: str, data: bytes) -> bytes:
        return bytes(Aead(self.derive(purpose)).encrypt(data))

    def unseal(self, purpose: str, sealed: bytes) -> bytes:
        try:
            return Aead(self.derive(purpose)).decrypt(sealed)
        except CryptoError:
            raise Refusal(Code.BAD_SIGNATURE, f"This hub did not seal that {purpose}.") from None

    def _create(self, folder: Path) -> None:
        """Of pods that start together, the first to link its file wins."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = folder / f".keys-{token_hex(8)}"
        write_private(draft, to_json(KeyFile(self.channel, token_bytes(32), (StoredKey(token_bytes(KEY_BYTES)),))))
        with suppress(FileExistsError):
            os.link(draft, self.path)
        draft.unlink()
