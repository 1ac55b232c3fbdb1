"""Unpacks a ZIP that nobody has vouched for.

Names, kinds and sizes are all judged from its directory before a byte is written. No link is ever made, so no later
member can be led out of the folder, and `zipfile` gives no more of a member than its stated size.
"""

import errno
import hashlib
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import trio

from gatepost.protocol.errors import Code, Refusal

from .evidence import compare
from .manifest import Limits, Member, invalid

_DEEPEST = 100


class Contents:
    """An archive whose directory has passed the checks."""

    def __init__(self, archive: zipfile.ZipFile, limits: Limits) -> None:
        self._archive = archive
        self._limits = limits
        entries = archive.infolist()
        check_size(len(entries), sum(entry.file_size for entry in entries), limits)
        self._files: dict[str, zipfile.ZipInfo] = {}
        for entry in entries:
            name = entry.orig_filename.removeprefix("./")
            if not name:
                continue
            check_name(name.removesuffix("/"))
            _check_kind(name, entry)
            if not entry.is_dir() and self._files.setdefault(name, entry) is not entry:
                raise invalid(f"The archive holds {name!r} twice.")

    def read_manifest(self, name: str) -> bytes:
        if name not in self._files:
            raise invalid(f"The archive has no {name} at its top.")
        check_manifest_size(self._files[name].file_size, self._limits)
        with self._archive.open(self._files[name]) as file:
            return file.read(self._limits.manifest_bytes)

    def unpack(self, folder: Path, executables: Collection[str]) -> dict[str, Member]:
        """Takes the members as they come, with the roles that their modes or `executables` give."""
        return {
            name: self._write(folder, name, name in executables or bool(entry.external_attr >> 16 & stat.S_IXUSR))
            for name, entry in self._files.items()
        }

    def unpack_exactly(self, folder: Path, members: Mapping[str, Member]) -> None:
        """Takes these members and no others. The list gives the roles, whatever the archive says."""
        if unlisted := self._files.keys() - members.keys():
            raise invalid(f"The archive has an unlisted member, {min(unlisted)!r}.")
        if missing := members.keys() - self._files.keys():
            raise invalid(f"The member {min(missing)!r} is missing from the archive.")
        for name, listed in members.items():
            compare(name, self._write(folder, name, listed.executable), listed)

    def _write(self, folder: Path, name: str, executable: bool) -> Member:
        path, digest, size = folder / name, hashlib.sha256(), 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            target = path.open("xb")
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG):
                raise
            raise invalid(f"The member {name!r} clashes with another, or its name is too long.") from None
        with target, self._archive.open(self._files[name]) as source:
            while chunk := source.read(1 << 20):
                trio.from_thread.check_cancelled()
                digest.update(chunk)
                size += target.write(chunk)
        path.chmod(0o500 if executable else 0o400)
        return Member(digest.hexdigest(), size, executable)


@contextmanager
def open_archive(path: Path, limits: Limits) -> Iterator[Contents]:
    """For use in a trio worker thread."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield Contents(archive, limits)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError) as error:
        raise invalid(f"The archive is damaged: {str(error) or 'it ends early'}.") from None


def check_name(name: str) -> None:
    parts = name.split("/")
    if "\\" in name or "\0" in name or {"", ".", ".."} & set(parts):
        raise invalid(f"The path {name!r} could escape the bundle's folder.")
    if len(parts) > _DEEPEST:
        raise invalid(f"A member lies more than {_DEEPEST} folders deep.")


def check_size(count: int, size: int, limits: Limits) -> None:
    if count > limits.members:
        raise Refusal(Code.TOO_LARGE, f"The bundle has more than {limits.members:,} members.", "Use a smaller bundle.")
    if size > limits.expanded_bytes:
        cause = f"The bundle expands to {size:,} bytes, past the limit of {limits.expanded_bytes:,}."
        raise Refusal(Code.TOO_LARGE, cause, "Use a smaller bundle.")


def check_manifest_size(size: int, limits: Limits) -> None:
    if size > limits.manifest_bytes:
        cause = f"The manifest is past the limit of {limits.manifest_bytes:,} bytes."
        raise Refusal(Code.TOO_LARGE, cause, "Check that this file is a bundle or a runtime manifest.")


def _check_kind(name: str, entry: zipfile.ZipInfo) -> None:
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise invalid(
            f"The member {name!r} is a link or a special file.",
            "Pack the bundle with `gatepost bundle pack` or `mcpb pack`, which store plain files.",
        )
    if entry.header_offset < 0:
        raise zipfile.BadZipFile(f"{name!r} starts before the archive does")
    # zipfile cannot bound what the other methods expand to.
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise invalid(f"The member {name!r} is encrypted, or compressed by a method other than deflate.")
