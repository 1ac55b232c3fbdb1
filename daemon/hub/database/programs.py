"""Finds PostgreSQL's programs, and a way to run them that it accepts.

PostgreSQL refuses to run as root. For root, a user namespace gives it another uid and changes no file. Where that is
forbidden, as in most containers, it runs as an existing unprivileged account. That account may not be able to enter
the parents of its folders, so it is handed them open, and reaches them through /proc/self/fd.
"""

import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from gatepost.protocol.errors import Code, Refusal

_OLDEST = 13
_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)
_UNSHARE = "unshare"


def find_programs(data: Path) -> Path:
    """The folder of the `postgres` that can open this data, or of the newest if there is none yet."""
    found = dict(_installed())
    if (marker := data / "PG_VERSION").exists():
        needed = marker.read_text().strip()
        if folder := found.get(int(needed) if needed.isdecimal() else 0):
            return folder
        raise Refusal(
            Code.COMMAND_NOT_FOUND,
            f"{data} was made by PostgreSQL {needed}, and this machine has {', '.join(map(str, found)) or 'none'}.",
            f"Install PostgreSQL {needed}, or convert the folder with pg_upgrade.",
        )
    if not found:
        raise Refusal(
            Code.COMMAND_NOT_FOUND,
            f"No PostgreSQL server of version {_OLDEST} or later is installed.",
            "Run `apt install postgresql` or `brew install postgresql@17`, or give the hub --database.",
        )
    return found[max(found)]


def _installed() -> Iterator[tuple[int, Path]]:
    folders = [*(found for pattern in _FOLDERS for found in glob(pattern)), f"{sys.prefix}/bin", *os.get_exec_path()]
    programs = filter(None, (shutil.which("postgres", path=folder) for folder in folders))
    for program in dict.fromkeys(Path(found).resolve() for found in programs):
        answer = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
        if (version := re.search(r"\) (\d+)", answer)) and int(version[1]) >= _OLDEST:
            yield int(version[1]), program.parent


@dataclass(frozen=True)
class Account:
    """Who owns the server's files, and what goes before its command line."""

    uid: int
    gid: int
    prefix: tuple[str, ...] = ()

    @property
    def borrowed(self) -> bool:
        return self.uid != os.geteuid()

    def adopt(self, folder: Path) -> None:
        """The folder itself goes last, so that a crash half way is mended at the next start."""
        if folder.stat().st_uid != self.uid:
            for path in (*folder.rglob("*"), folder):
                os.chown(path, self.uid, self.gid, follow_symlinks=False)


def find_account() -> Account:
    if os.geteuid():
        return Account(os.geteuid(), os.getegid())
    user = next(_unprivileged(), None)  # Even in a namespace, initdb wants a uid that has a name.
    if user is None or sys.platform != "linux":
        raise Refusal(
            Code.SYSTEM_ERROR,
            "PostgreSQL refuses to run as root, and this machine offers no other account for it.",
            "Run the hub as an ordinary user, or give it --database.",
        )
    if unshare := shutil.which(_UNSHARE):
        prefix = (unshare, "--user", f"--map-user={user.pw_uid}", f"--map-group={user.pw_gid}")
        if subprocess.run([*prefix, "/bin/sh", "-c", ":"], capture_output=True).returncode == 0:
            return Account(0, os.getegid(), prefix)
    return Account(user.pw_uid, user.pw_gid)


def _unprivileged() -> Iterator[pwd.struct_passwd]:
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            yield pwd.getpwnam(name)
