"""Enforces a view with Landlock, which needs no namespaces and no privilege.

Landlock only adds rights, each to a whole tree. A readable folder with something hidden inside is therefore given as
its other children, one by one. What this kernel's Landlock cannot say about sockets, the system-call filter does.
"""

import ctypes
import functools
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gatepost.protocol.errors import Code, Refusal

from . import seccomp
from .mechanism import Confinement
from .places import within
from .view import Access, View

# The versions of Landlock that first control each thing.
TRUNCATION, DEVICE_CONTROL, SCOPES, SOCKET_PATHS = 3, 5, 6, 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICE, _REFER, _TRUNCATE, _IOCTL, _CONNECT = 1 << 6 | 1 << 11, 1 << 13, 1 << 14, 1 << 15, 1 << 16
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL | _CONNECT
_WRITING = (_IOCTL - 1) & ~_MAKE_DEVICE
_RIGHTS = {
    Access.READ: _EXECUTE | _READ_FILE | _READ_DIR,
    Access.WRITE: _WRITING,
    Access.DEVICE: _WRITING | _IOCTL | _CONNECT,
}
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_DEVICES = ("null", "zero", "full", "random", "urandom")
_PROCESS_FILES = ("self", "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems", "sys/vm")
_KERNEL_FOLDERS = (Path("/proc"), Path("/dev"))


@functools.cache
def kernel_version() -> int:
    """The version of Landlock that this kernel has switched on, or 0."""
    return max(0, int(ctypes.CDLL(None).syscall(444, None, ctypes.c_size_t(0), 1)))


def socket_rules(view: View, version: int) -> tuple[bytes, tuple[tuple[bytes, int], ...]]:
    """A ruleset that leaves files alone and bars the host's sockets, as far as this version can."""
    if version < SCOPES:
        return b"", ()
    if version < SOCKET_PATHS:
        return _ruleset(0, version), ()
    # Any ruleset about files forbids moving them between folders, unless it says otherwise.
    rules = [(b"/", _REFER), *((os.fsencode(path), _CONNECT) for path in view.at_least(Access.DEVICE))]
    return _ruleset(_CONNECT | _REFER, version), tuple(rules)


@dataclass(frozen=True)
class Landlock:
    version: int

    def describe(self) -> str:
        notes = ["files, network and host sockets are confined", "file metadata is not"]
        if self.version < SOCKET_PATHS:
            notes.append("providers can open no Unix socket")
        if self.version < SCOPES:
            notes.append("they can signal this user's other processes")
        return f"Landlock (version {self.version}): {'; '.join(notes)}"

    def check(self, view: View) -> None:
        for path in view.at_least(Access.WRITE):
            if view.exceptions(path):
                raise Refusal(
                    Code.GRANT_REFUSED,
                    f"{path} holds Gatepost's state, code or service units, which Landlock cannot keep from a writer.",
                    "Grant a narrower folder, or install bubblewrap.",
                )
        if self.version < SOCKET_PATHS and any(map(Path.is_socket, view.at_least(Access.DEVICE))):
            raise Refusal(
                Code.GRANT_REFUSED,
                "This kernel's Landlock cannot allow one socket without allowing Gatepost's own.",
                "Install bubblewrap.",
            )

    def confine(self, view: View, cwd: Path) -> Confinement:
        handled = _IOCTL - 1
        handled |= _IOCTL if self.version >= DEVICE_CONTROL else 0
        handled |= _CONNECT if self.version >= SOCKET_PATHS else 0
        allowed = [(Path("/dev", name), Access.WRITE) for name in _DEVICES]
        allowed += [(Path("/proc", name), Access.READ) for name in _PROCESS_FILES]
        for path in view.at_least(Access.READ):
            allowed += [(part, view.entries[path]) for part in _without(path, view.exceptions(path))]
        rules = tuple(
            (os.fsencode(path), _RIGHTS[access] & handled & (handled if os.path.isdir(path) else _FILE_RIGHTS))
            for path, access in allowed
        )
        calls = seccomp.build_filter(
            families=None if view.network else (), unix=self.version >= SOCKET_PATHS, ipc=False
        )
        return Confinement(ruleset=_ruleset(handled, self.version), rules=rules, seccomp=calls)


def _without(path: Path, holes: list[Path]) -> Iterator[Path]:
    """The fewest trees that cover a path and none of its holes."""
    inside = [hole for hole in holes if within(hole, [path])]
    if not inside:
        yield path
    elif path not in inside:
        with suppress(PermissionError):
            for child in path.iterdir():
                if child not in _KERNEL_FOLDERS and not os.path.islink(child):
                    yield from _without(child, inside)


def _ruleset(handled: int, version: int) -> bytes:
    return struct.pack("QQQ", handled, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if version >= SCOPES else 0)
