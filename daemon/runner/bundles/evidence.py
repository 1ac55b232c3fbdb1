"""Proof that a release's files were as pinned, and a cheap test that they still are.

The full check hashes every file and notes its inode, size, mode and times. A process cannot set a file's change time,
so the cheap check only has to compare those. It looks at the entry points each time, and at the other files in turn.
"""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from itertools import cycle, islice
from pathlib import Path

from .manifest import Member, invalid

_Stamp = tuple[int, int, int, int, int]

_AT_LEAST = 16
_AT_MOST = 512
_MORE_EACH_SECOND = 2000  # So a call after a pause looks at more files than one of a burst.


class Evidence:
    def __init__(self, stamps: Mapping[str, _Stamp], entry_points: Collection[str] = ()) -> None:
        self._always = [(path, stamps[path]) for path in entry_points if path in stamps]
        others = [(path, stamp) for path, stamp in stamps.items() if path not in entry_points]
        self._most = min(len(others), _AT_MOST)
        self._others = cycle(others)
        self._checked_at = time.monotonic()
        self._changed: str | None = None

    def check(self) -> None:
        """Raises `bundle_invalid` if a file was touched, then and ever after: stop the provider and verify anew."""
        now = time.monotonic()
        count = min(self._most, _AT_LEAST + int((now - self._checked_at) * _MORE_EACH_SECOND))
        self._checked_at = now
        self._changed = self._changed or _first_changed([*self._always, *islice(self._others, count)])
        if self._changed:
            raise invalid(f"{os.path.basename(self._changed)!r} has changed since the release was verified.")


def _first_changed(files: list[tuple[str, _Stamp]]) -> str | None:
    for path, stamp in files:
        try:
            if _stamp(os.lstat(path)) != stamp:
                return path
        except OSError:
            return path
    return None


def _stamp(found: os.stat_result) -> _Stamp:
    return found.st_ino, found.st_size, found.st_mode, found.st_mtime_ns, found.st_ctime_ns


def measure(path: str) -> tuple[Member, _Stamp]:
    """The stamp is taken first, so that a write during the hashing shows at the next check."""
    found = os.lstat(path)
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Member(digest, found.st_size, bool(found.st_mode & stat.S_IXUSR)), _stamp(found)


def examine(folder: Path, members: Mapping[str, Member], entry_points: Collection[str]) -> Evidence:
    """The full check: `folder` holds these members, in their roles, and nothing else."""
    stamps = {str(folder): _stamp(folder.lstat())}
    missing = set(members)
    for name, entry in _entries(str(folder), ""):
        if entry.is_dir(follow_symlinks=False):
            stamps[entry.path] = _stamp(entry.stat())  # It changes when a file is added.
            continue
        if name not in members:
            raise invalid(f"The release has an unlisted member, {name!r}.")
        if not entry.is_file(follow_symlinks=False):
            raise invalid(f"The member {name!r} is no longer a plain file.")
        found, stamps[entry.path] = measure(entry.path)
        compare(name, found, members[name])
        missing.remove(name)
    if missing:
        raise invalid(f"The member {min(missing)!r} is missing.")
    return Evidence(stamps, {str(folder), *entry_points})


def compare(name: str, found: Member, listed: Member) -> None:
    if (found.sha256, found.size) != (listed.sha256, listed.size):
        raise invalid(f"The member {name!r} was altered.")
    if found.executable != listed.executable:
        raise invalid(f"The member {name!r} must {'' if listed.executable else 'not '}be executable.")


def _entries(folder: str, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in list(os.scandir(folder)):
        yield prefix + entry.name, entry
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path, f"{prefix}{entry.name}/")
