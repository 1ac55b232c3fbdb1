"""The vault's key: where it is kept, and how it is fetched with no prompt and no long wait.

The first secret chooses the best place that works, and `key.json` records that place and the key's fingerprint.
From then on only that place is asked, so a locked keyring is reported and never replaced by a weaker place.
"""

import os
import secrets
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
import trio

from gatepost.daemon.home import write_private
from gatepost.protocol.codec import MALFORMED, Message, to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

CREDENTIAL = "gatepost-vault-key"
_SHORTEST_CREDENTIAL = 32
_KEYRING_SECONDS = 10

_Place = Literal["systemd", "keyring", "file"]


class _Record(Message, frozen=True):
    place: _Place
    fingerprint: str


class VaultKey:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record_file = folder / "key.json"
        self._key_file = folder / "key"
        self._known: dict[_Record, bytes] = {}

    def describe(self) -> str:
        record = self._record()
        return f"key in {self._name(record.place)}" if record else "no key yet"

    async def fetch(self) -> bytes:
        """The recorded key, or `vault_unavailable`."""
        if (record := self._record()) is None:
            raise self._lost(f"{self._record_file} is missing or damaged.")
        if record not in self._known:
            material = await self._read(record)
            if not material:
                raise self._lost(f"The vault's key is in {self._name(record.place)}, which is missing or locked.")
            if _fingerprint(material) != record.fingerprint:
                raise self._lost(f"The key in {self._name(record.place)} is not the one that sealed the vault.")
            self._known[record] = sha256(material).digest()
        return self._known[record]

    async def fetch_or_make(self) -> bytes:
        """For a vault that holds no secret, where a new key can lose nothing."""
        try:
            return await self.fetch()
        except Refusal:
            place, material = await self._make()
        record = _Record(place, _fingerprint(material))
        await trio.to_thread.run_sync(write_private, self._record_file, to_json(record))
        self._known[record] = sha256(material).digest()
        return self._known[record]

    async def _make(self) -> tuple[_Place, bytes]:
        if (material := _credential()) is not None:
            if len(material) < _SHORTEST_CREDENTIAL:
                raise Refusal(
                    Code.VAULT_UNAVAILABLE,
                    f"The systemd credential {CREDENTIAL} is shorter than {_SHORTEST_CREDENTIAL} bytes.",
                    "Fill it from /dev/urandom.",
                )
            return "systemd", material
        material = secrets.token_hex(32).encode()
        if await _ask_keyring(_fingerprint(material), material) == material:
            return "keyring", material
        await trio.to_thread.run_sync(write_private, self._key_file, material)
        return "file", material

    async def _read(self, record: _Record) -> bytes | None:
        if record.place == "keyring":
            return await _ask_keyring(record.fingerprint)
        return _credential() if record.place == "systemd" else _content(self._key_file)

    def _record(self) -> _Record | None:
        try:
            return msgspec.json.decode(_content(self._record_file) or b"", type=_Record)
        except MALFORMED:
            return None

    def _name(self, place: _Place) -> str:
        return {
            "systemd": f"the systemd credential {CREDENTIAL}",
            "keyring": "the OS keyring",
            "file": f"the file {self._key_file} (mode 0600)",
        }[place]

    def _lost(self, cause: str) -> Refusal:
        return Refusal(
            Code.VAULT_UNAVAILABLE,
            cause,
            f"Make the key available. If it is gone for good, remove {self._folder} and set each secret again.",
        )


def _fingerprint(material: bytes) -> str:
    return digest_bytes(material, b"gatepost vault key fingerprint")[:32]


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _credential() -> bytes | None:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return _content(Path(folder, CREDENTIAL)) if folder else None


async def _ask_keyring(name: str, material: bytes = b"") -> bytes | None:
    """Stores `material` if there is any, and gives what the keyring then holds.

    A child process does it: that can be ended if the keyring never answers, and the runner is spared its imports.
    """
    if sys.platform != "darwin" and not os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        return None
    with trio.move_on_after(_KEYRING_SECONDS):
        child = await trio.run_process(
            [sys.executable, "-P", "-m", f"{__package__}.os_keyring", name],
            stdin=material,
            capture_stdout=True,
            stderr=subprocess.DEVNULL,
            check=False,
            start_new_session=True,  # With no terminal, nothing can ask for a password on it.
        )
        return child.stdout if child.returncode == 0 else None
    return None
