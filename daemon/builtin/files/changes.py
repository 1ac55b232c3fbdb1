"""Atomic changes whose outcome can be told after a crash.

Every change takes effect in one rename: of a finished draft over its target, or of the file being moved. The ledger
holds both names, and the identity of the file, before the rename happens. So after a crash the name at which that file
is found tells the outcome. Changes run one at a time, and each first settles what a crash left, before it can disturb
that evidence.
"""

import ctypes
import errno
import os
import sqlite3
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gatepost.plugin import NotStarted, ToolError
from gatepost.protocol.digests import digest_bytes

from .ledger import Ledger, Outcome, Rename
from .root import Root, printable, refusing, require_regular

_EXCLUSIVE_RENAME, _EXCLUSIVE = ("renameatx_np", 4) if sys.platform == "darwin" else ("renameat2", 1)
_rename_exclusively = getattr(ctypes.CDLL(None, use_errno=True), _EXCLUSIVE_RENAME, None)


class Changes:
    def __init__(self, root: Root, ledger: Ledger) -> None:
        self._root = root
        self._ledger = ledger

    def replace(self, key: str, path: str, compose: Callable[[Path], bytes]) -> Path:
        """Gives a file the content that `compose` makes for it, keeping its mode."""
        with self._turn(key):
            with refusing(path):
                target = self._root.resolve(_named(path))
                if before := self._root.find(target):
                    require_regular(path, before)
                    if not before.st_mode & 0o222:
                        raise NotStarted(f"{path} is read-only.")
                data = compose(target)
            draft = target.with_name(f".gatepost-{digest_bytes(key.encode())[:24]}.draft")
            rename = Rename(key, draft, target, draft=True)
            with self._attempt(rename) as folder:
                self._ledger.intend(rename._replace(identity=_write_draft(draft.name, folder, data, before)))
                if _identity(self._root.find(target)) != _identity(before):
                    raise OSError(errno.EBUSY, "Another program changed it meanwhile")
                os.replace(draft.name, target.name, src_dir_fd=folder, dst_dir_fd=folder)
            return target

    def move(self, key: str, source: str, destination: str) -> Path:
        with self._turn(key), ExitStack() as opened:
            with refusing(source):
                old = self._root.resolve(source, follow=False)
                origin = opened.enter_context(self._root.folder(old.parent))
                found = os.stat(old.name or ".", dir_fd=origin, follow_symlinks=False)
            with refusing(destination):
                new = self._root.resolve(
                    destination if stat.S_ISDIR(found.st_mode) else _named(destination), follow=False
                )
                if self._root.find(new):
                    raise NotStarted(f"{destination} already exists. Give the full new name, and one that is free.")
                if new.is_relative_to(old):
                    raise NotStarted(f"{source} cannot be moved into itself.")
            with self._attempt(Rename(key, old, new, draft=False, identity=_identity(found)), origin) as folder:
                _rename_to_free_name(origin, old.name, folder, new.name)
            return new

    def outcome(self, key: str) -> Outcome:
        with self._ledger.held():
            self._recover()
            if known := self._ledger.outcome(key):
                return known
            # No change precedes its record, and this one bars the key, so the write cannot happen later either.
            self._ledger.settle(key, "failed")
            return "failed"

    def recover(self) -> None:
        with self._ledger.held():
            self._recover()

    @contextmanager
    def _turn(self, key: str) -> Iterator[None]:
        with ExitStack() as turn:
            try:
                turn.enter_context(self._ledger.held())
                self._recover()
                known = self._ledger.outcome(key)
            except (OSError, sqlite3.Error) as error:
                raise NotStarted(f"The plugin cannot use the ledger in its data folder: {error}.") from None
            if known:
                raise NotStarted(f"This idempotency key belongs to an earlier write, whose outcome is: {known}.")
            yield

    @contextmanager
    def _attempt(self, rename: Rename, *other_folders: int) -> Iterator[int]:
        """Gives the target's folder to a body whose last step is the rename."""
        folder_existed = True
        with ExitStack() as opened:
            try:
                self._ledger.intend(rename)
                folder_existed = self._root.find(rename.target.parent) is not None
                folder = opened.enter_context(self._root.folder(rename.target.parent, create=True))
                yield folder
            except (OSError, sqlite3.Error) as error:
                with suppress(OSError, sqlite3.Error):  # Then the next turn does it.
                    self._abandon(rename, None)
                message = f"{printable(rename.target)}: {getattr(error, 'strerror', error)}."
                if folder_existed:
                    raise NotStarted(message) from None
                raise ToolError(f"{message} No file changed, but its folders may have been made.") from None
            for changed in (folder, *other_folders):
                os.fsync(changed)
        self._ledger.settle(rename.key, "succeeded")

    def _recover(self) -> None:
        for rename in self._ledger.unsettled():
            if rename.identity is None or self._holds(rename.source, rename.identity):
                self._abandon(rename, "failed")
            else:
                arrived = self._holds(rename.target, rename.identity)
                self._ledger.settle(rename.key, "succeeded" if arrived else "unknown")

    def _holds(self, path: Path, identity: str) -> bool:
        with suppress(OSError):
            return _identity(self._root.find(path)) == identity
        return False

    def _abandon(self, rename: Rename, outcome: Outcome | None) -> None:
        if rename.draft:
            # Marked unfinished first, or a crash here would leave a missing draft, which looks like a rename.
            self._ledger.intend(rename._replace(identity=None))
            with suppress(OSError), self._root.folder(rename.source.parent) as folder:
                os.unlink(rename.source.name, dir_fd=folder)
        self._ledger.settle(rename.key, outcome)


def _named(path: str) -> str:
    if path.endswith("/"):
        raise NotStarted(f"{path} names a folder. Give the file's own name too.")
    return path


def _identity(found: os.stat_result | None) -> str | None:
    """What a rename keeps. Inode numbers are reused, so a file's size and time count too."""
    if found is None:
        return None
    return str(found.st_ino) if stat.S_ISDIR(found.st_mode) else f"{found.st_ino}:{found.st_size}:{found.st_mtime_ns}"


def _write_draft(name: str, folder: int, data: bytes, replaced: os.stat_result | None) -> str | None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if replaced else 0o666, dir_fd=folder)
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        if replaced:
            with suppress(OSError):  # Only root may give a file away.
                os.fchown(descriptor, replaced.st_uid, replaced.st_gid)
            os.fchmod(descriptor, replaced.st_mode & 0o777)
        os.fsync(descriptor)
        os.fsync(folder)
        return _identity(os.fstat(descriptor))


def _rename_to_free_name(origin: int, old: str, folder: int, new: str) -> None:
    """Never replaces a file that has appeared since the check, where the file system can promise that."""
    if _rename_exclusively:
        if _rename_exclusively(origin, os.fsencode(old), folder, os.fsencode(new), _EXCLUSIVE) == 0:
            return
        if (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise OSError(number, os.strerror(number))
    os.rename(old, new, src_dir_fd=origin, dst_dir_fd=folder)
