"""Enforces a view with bubblewrap: new namespaces, and an empty root on which the view's entries are mounted.

A mount hides no abstract socket, nor a socket inside a granted folder, so Landlock is laid on top where the kernel
has it.
"""

import functools
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gatepost.daemon.home import private_folder

from . import landlock, seccomp
from .mechanism import Confinement
from .places import within
from .view import Access, View

_ISOLATION = ("--unshare-all", "--as-pid-1", "--cap-drop", "ALL")
_BINDS = {Access.READ: "--ro-bind", Access.WRITE: "--bind", Access.DEVICE: "--dev-bind"}
_ROOT, _TMP, _TERMINALS = Path("/"), Path("/tmp"), Path("/dev/pts")


@functools.cache
def find_bubblewrap() -> str | None:
    """The program, if it is installed and this machine lets it make its namespaces."""
    program = shutil.which("bwrap", path=os.defpath) or shutil.which("bwrap")
    if program is None:
        return None
    trial = [program, *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
    try:
        subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return program


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    landlock_version: int

    def describe(self) -> str:
        if self.landlock_version >= landlock.SOCKET_PATHS:
            return "bubblewrap: files, processes, network and host sockets are confined"
        reachable = "sockets inside its granted folders"
        if self.landlock_version < landlock.SCOPES:
            reachable += " and abstract sockets"
        return f"bubblewrap: files, processes and network are confined; a plugin with the network can reach {reachable}"

    def check(self, view: View) -> None:
        """Mounts can express every view."""

    def confine(self, view: View, cwd: Path) -> Confinement:
        arguments = (self.program, *_ISOLATION, *(["--share-net"] if view.network else []), *_mounts(view, cwd), "--")
        ruleset, rules = landlock.socket_rules(view, self.landlock_version)
        # These families end at the edge of a network namespace. Others, such as vsock, do not.
        contained = (socket.AF_INET, socket.AF_INET6, socket.AF_ROUTE)
        calls = seccomp.build_filter(
            families=None if view.network else contained,
            unix=view.network or self.landlock_version >= landlock.SOCKET_PATHS or bool(view.at_least(Access.DEVICE)),
            ipc=True,
        )
        return Confinement(around_warden=arguments, ruleset=ruleset, rules=rules, seccomp=calls)


def _mounts(view: View, cwd: Path) -> list[str]:
    steps: dict[Path, list[str]] = {Path("/proc"): ["--proc", "/proc"], Path("/dev"): ["--dev", "/dev"]}
    sealed = [] if _ROOT in view.entries else [_ROOT]
    unmounted = [path for path in (*view.links, cwd) if view.access(path) is Access.HIDDEN]
    if view.access(_TMP) is Access.HIDDEN:
        steps[_TMP] = ["--tmpfs", str(_TMP)]
        # The folders that merely lead to a grant must refuse a write, and not swallow it.
        deep = [path for path in (*view.entries, *unmounted) if _TMP in path.parent.parents]
        for top in sorted({Path(*path.parts[:3]) for path in deep} - set(view.entries)):
            steps[top] = ["--tmpfs", str(top)]
            sealed.append(top)
    if any(path.parent == _TERMINALS for path in view.entries):  # The sandbox's own devpts takes no mount point.
        steps[_TERMINALS] = ["--tmpfs", str(_TERMINALS)]

    for path, access in _pinned(view).items():
        granted = access > view.access(path.parent)  # If it has gone since its check, the launch fails.
        if not granted and not os.path.exists(path):
            if not _could_appear(path):
                continue
            private_folder(path)  # It needs its cover now, in case it is made while the provider runs.
        if access is not Access.HIDDEN:
            steps[path] = [_BINDS[access], str(path), str(path)]
        elif path.is_dir():
            steps[path] = ["--tmpfs", str(path)]
            sealed.append(path)
        else:
            steps[path] = ["--ro-bind", os.devnull, str(path)]
    for path in unmounted:
        if path not in steps and not within(path, [Path("/proc")]):
            steps[path] = ["--symlink", view.links[path], str(path)] if path in view.links else ["--dir", str(path)]
    ordered = [word for path in sorted(steps) for word in steps[path]]
    return ordered + [word for path in dict.fromkeys(sealed) for word in ("--remount-ro", str(path))]


def _pinned(view: View) -> dict[Path, Access]:
    """Makes a mount of each writable folder above a protected one, since a mount cannot be renamed out of the way."""
    entries = dict(view.entries)
    for folder in view.at_least(Access.WRITE):
        for protected in view.exceptions(folder):
            entries |= {above: view.access(above) for above in protected.parents if view.access(above) >= Access.WRITE}
    return dict(sorted(entries.items()))


def _could_appear(path: Path) -> bool:
    return os.access(next(filter(os.path.exists, path.parents)), os.W_OK)
