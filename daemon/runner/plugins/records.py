"""What a device keeps of each plugin: one private file, replaced whole, with no secret in it."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from gatepost.daemon.home import private_folder, write_private
from gatepost.protocol.catalogue import Id, PluginName
from gatepost.protocol.codec import MALFORMED, Message, to_json
from gatepost.protocol.contracts import Contract
from gatepost.protocol.errors import Code, Refusal

from ..bundles import Release
from ..sandbox import Command, Grants

Era = Literal["modern", "legacy"]


class Pin(Message, frozen=True):
    contract: Contract
    marked_read: bool = False


class Record(Message, frozen=True):
    """Exactly one of `command`, `package` and `url` is set."""

    id: Id
    name: PluginName
    installation: Id
    release: Id
    version: str
    command: Command | None = None
    package: Release | None = None
    url: str | None = None
    path: str = os.defpath
    """The owner's PATH, where a bundle's interpreter is found."""
    cwd: str | None = None
    env: dict[str, str] = {}
    settings: dict[str, list[str]] = {}
    secrets: tuple[str, ...] = ()
    unmasked: tuple[str, ...] = ()
    grants: Grants = Grants()
    timeout: float | None = None
    concurrency: int | None = None
    era: Era | None = None
    """What the last handshake found, so that the next can start there."""
    runtime_revision: int = 1
    connection_revision: int = 1
    credential_version: int = 1
    pins: tuple[Pin, ...] = ()

    @property
    def revisions(self) -> tuple[int, int, int]:
        return self.runtime_revision, self.connection_revision, self.credential_version

    @property
    def builtin(self) -> str | None:
        return self.package.builtin if self.package else None

    @property
    def source(self) -> Literal["builtin", "bundle", "command", "url"]:
        if self.package:
            return "builtin" if self.builtin else "bundle"
        return "command" if self.command else "url"


def new_id() -> str:
    return os.urandom(16).hex()


class Records:
    """`ID.json` is a plugin's record, and `ID/` its own folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def folder_of(self, connection: str) -> Path:
        return self._folder / connection

    def load(self) -> list[Record]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda record: record.name)

    def save(self, record: Record) -> None:
        try:
            write_private(private_folder(self._folder) / f"{record.id}.json", to_json(record))
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"The plugin's record cannot be written: {error.strerror}.") from None

    def delete(self, record: Record) -> None:
        (self._folder / f"{record.id}.json").unlink()

    def orphans(self, keep: Collection[str]) -> list[Path]:
        return [path for path in self._folder.glob("*") if path.is_dir() and path.name not in keep]


def remove_folder(folder: Path) -> None:
    """Removes what a provider wrote, which may be read-only, as Go's cache is, or deeper than `shutil` can go."""
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        subprocess.run([*command, folder.absolute()], capture_output=True, check=False)


def _read(file: Path) -> Record:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Record)
    except (OSError, *MALFORMED) as error:
        remedy = "Restore the file, or delete it and add the plugin again."
        raise Refusal(Code.FILE_INVALID, f"The plugin record {file} cannot be read: {error}.", remedy) from None
