"""Plugins' secrets, encrypted on the device.

Each (connection, credential version) has one sealed file, bound to that pair. So a secret is replaced in three steps,
and a crash between any two loses nothing: `store` the next version, switch the connection's record, `prune` the old.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec
import trio
from nacl.exceptions import CryptoError
from nacl.secret import Aead

from gatepost.daemon.home import private_folder, write_private
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal

from .vault_key import VaultKey


class Vault:
    """Touches neither the disk nor a keyring until it is used. Keep one for the life of the runner."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = VaultKey(folder)
        self._lock = trio.Lock()

    def describe(self) -> str:
        """Where the key is kept, as a phrase for `status`. It does not fetch the key."""
        return self._key.describe()

    async def store(self, connection: str, version: int, secrets: Mapping[str, str]) -> None:
        """Seals all of a connection's secrets, durably. An empty set needs no key."""
        for name, value in secrets.items():
            if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in name + value):
                raise Refusal(Code.SETTING_INVALID, f"The secret {name!r} holds a NUL, or bytes that are not UTF-8.")
        path = self._path(connection, version)
        async with self._lock:
            private_folder(self._folder)
            sealed = b""
            if secrets:
                in_use = any(file.stat().st_size for file in self._folder.glob("*.sealed"))
                key = await (self._key.fetch() if in_use else self._key.fetch_or_make())
                sealed = Aead(key).encrypt(to_json(dict(secrets)), path.name.encode())
            await trio.to_thread.run_sync(write_private, path, sealed)

    async def load(self, connection: str, version: int) -> dict[str, str]:
        """What `store` was given, or `vault_unavailable`."""
        path = self._path(connection, version)
        try:
            if not (sealed := path.read_bytes()):
                return {}
            async with self._lock:
                key = await self._key.fetch()
            return msgspec.json.decode(Aead(key).decrypt(sealed, path.name.encode()), type=dict[str, str])
        except (OSError, CryptoError):
            raise Refusal(
                Code.VAULT_UNAVAILABLE,
                "The plugin's secrets are missing from the vault, or damaged.",
                "Set each again with `gatepost credential set`.",
            ) from None

    def prune(self, keep: Iterable[tuple[str, int]]) -> None:
        """Drops all but these (connection, version) pairs. At start, it clears what a crash left between steps."""
        for path in set(self._folder.glob("*.sealed")) - {self._path(*pair) for pair in keep}:
            path.unlink()

    def _path(self, connection: str, version: int) -> Path:
        return self._folder / f"{quote(connection, safe='')}.{version}.sealed"
