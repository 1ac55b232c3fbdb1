"""The hub's key folder: its signing key, the keys before it, and the secret from which its other keys are derived.

Only the current key's private half is kept. Each earlier key leaves behind its public half, and the update with which
it named its successor.
"""

import hmac
import os
from contextlib import suppress
from pathlib import Path
from secrets import token_bytes, token_hex
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from gatepost.capabilities.keys import KEY_BYTES, Purpose, Signer
from gatepost.capabilities.rotation import KeyUpdate
from gatepost.capabilities.trust import Trust, TrustedKey, trust_for
from gatepost.daemon.actors.mailbox import Signal
from gatepost.daemon.clock import wall_ms
from gatepost.daemon.home import Home, private_folder, write_private
from gatepost.daemon.settings import Settings
from gatepost.protocol.codec import Message, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed

KEY_FILE = "keys.json"

_Secret = Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]


class StoredKey(Message, frozen=True):
    public: TrustedKey
    made_at: int
    update: Signed | None = None
    """The last that it signed, which says all that the earlier ones did."""


class KeyFile(Message, frozen=True):
    channel: str
    secret: _Secret
    serial: int
    """Advances with every change."""
    seed: _Secret
    keys: Annotated[tuple[StoredKey, ...], msgspec.Meta(min_length=1)]
    """Oldest first. The last is the seed's."""

    def rotated(self, now: int, overlap_ms: int) -> Self:
        *earlier, old = self.keys
        retiring = replace(old, public=replace(old.public, not_after=now + overlap_ms))
        seed, new = _new_key(self.channel, now)
        return replace(self._announced([*earlier, retiring, new], len(earlier), now), seed=seed)

    def revoking(self, key: str, now: int) -> Self:
        """Of any key but the current one, which must be rotated out first."""
        keys = [replace(k, public=replace(k.public, revoked=True)) if k.public.id == key else k for k in self.keys]
        return self._announced(keys, len(keys) - 1, now)

    def _announced(self, keys: list[StoredKey], own: int, now: int) -> Self:
        listed = tuple(key.public for key in keys if key is keys[own] or _matters(key.public, now))
        signed = Signer(self.seed, self.channel).sign(Purpose.KEY_UPDATE, KeyUpdate(listed))
        keys[own] = replace(keys[own], update=signed)
        return replace(self, serial=self.serial + 1, keys=tuple(keys))


class HubKeys:
    def __init__(self, folder: Path, channel: str) -> None:
        self.path = folder / KEY_FILE
        self.channel = channel
        if not self.path.exists():
            self._create(folder)
        self._adopt(read_key_file(self.path, channel))
        self.changed = Signal()
        self.in_force = self.file.serial
        """The serial that the runners on this pod's links all have. `spread` fires when it advances."""
        self.spread = Signal()

    def reload(self) -> None:
        """Takes up a rotation or revocation. It never goes back to an older file, or over to another hub's."""
        file = read_key_file(self.path, self.channel)
        if file.secret != self.file.secret or file.serial < self.file.serial:
            raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{self.path} has been replaced by older or other keys.")
        if file != self.file:
            self._adopt(file)
            self.changed.fire()

    def save(self, file: KeyFile) -> None:
        try:
            write_private(self.path, to_json(file))
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"{self.path} cannot be written: {error.strerror}.") from None
        self.reload()

    @property
    def signer(self) -> Signer:
        if not self.file.keys[-1].public.valid_at(wall_ms()):
            raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, "The hub's signing key is revoked or out of date.")
        return self._signer

    @property
    def trusted(self) -> tuple[TrustedKey, ...]:
        now = wall_ms()
        return tuple(key.public for key in self.file.keys if _matters(key.public, now))

    @property
    def service(self) -> str:
        """The same on every pod that has this folder, and no secret."""
        return self.derive("service").hex()[:16]

    def updates_from(self, key: str) -> tuple[Signed, ...]:
        """All that a runner whose current key is this one may have missed."""
        ids = [stored.public.id for stored in self.file.keys]
        later = self.file.keys[ids.index(key) :] if key in ids else ()
        return tuple(stored.update for stored in later if stored.update)

    def trust(self, url: str) -> Trust:
        """For checking what this hub, or another of its pods, has signed."""
        return trust_for(self.channel, url, self.trusted)

    def derive(self, purpose: str) -> bytes:
        """A 32-byte key that is the same on every pod, and outlives a rotation."""
        return hmac.digest(self.file.secret, f"{self.channel}\0{purpose}".encode(), "sha256")

    def seal(self, purpose: str, data: bytes) -> bytes:
        return bytes(Aead(self.derive(purpose)).encrypt(data))

    def unseal(self, purpose: str, sealed: bytes) -> bytes:
        try:
            return Aead(self.derive(purpose)).decrypt(sealed)
        except CryptoError:
            raise Refusal(Code.BAD_SIGNATURE, f"This hub did not seal that {purpose}.") from None

    def _adopt(self, file: KeyFile) -> None:
        self.file, self._signer = file, Signer(file.seed, self.channel)

    def _create(self, folder: Path) -> None:
        """Of pods that start together, the first to link its file wins."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft, (seed, key) = folder / f".keys-{token_hex(8)}", _new_key(self.channel, wall_ms())
        write_private(draft, to_json(KeyFile(self.channel, token_bytes(KEY_BYTES), 1, seed, (key,))))
        with suppress(FileExistsError):
            os.link(draft, self.path)
        draft.unlink()


def keys_folder(home: Home, settings: Settings) -> Path:
    return Path(settings.keys).expanduser() if settings.keys else private_folder(home.hub / "keys")


def read_key_file(path: Path, channel: str) -> KeyFile:
    try:
        file = msgspec.json.decode(path.read_bytes(), type=KeyFile)
    except (OSError, ValueError) as error:
        raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{path} cannot be used: {error}") from None
    if file.channel != channel:
        raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{path} belongs to the channel {file.channel}.")
    if Signer(file.seed, channel).public_key != file.keys[-1].public.public_key:
        raise Refusal(Code.SERVER_SIGNING_UNAVAILABLE, f"{path} is damaged: its seed is not its last key's.")
    return file


def _new_key(channel: str, now: int) -> tuple[bytes, StoredKey]:
    signer = Signer(seed := token_bytes(KEY_BYTES), channel)
    return seed, StoredKey(TrustedKey(signer.id, signer.public_key), now)


def _matters(key: TrustedKey, now: int) -> bool:
    return key.not_after is None or now < key.not_after
