"""Chooses this machine's mechanism, and launches providers under it."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal

import trio

from gatepost.daemon.home import Home, private_folder
from gatepost.protocol.errors import Code, Refusal

from . import landlock, seatbelt, seccomp
from .bubblewrap import Bubblewrap, find_bubblewrap
from .command import Command
from .environment import base_environment, certificate_paths, data_folder, own_folders
from .grants import Grants
from .mechanism import Confinement, Mechanism
from .places import is_broad, real
from .process import Process, open_process
from .view import Access, View, view_of

MechanismName = Literal["auto", "bubblewrap", "landlock"]

_MISSING = {
    "auto": "neither bubblewrap nor Landlock (Linux 6.2 or later) works on this machine",
    "bubblewrap": "bubblewrap is not installed, or may not make namespaces on this machine",
    "landlock": "this machine has no Landlock (Linux 6.2 or later)",
}


class Sandbox:
    """A refusal from here may name a path, so only its code may leave the device."""

    def __init__(self, home: Home, mechanism: MechanismName = "auto", hidden: Sequence[Path] = ()) -> None:
        """`hidden` is state that is kept outside the home."""
        self._private = [*home.private_paths, *hidden]
        self._wanted = mechanism

    @cached_property
    def _mechanism(self) -> Mechanism | None:
        if sys.platform == "darwin" and self._wanted == "auto" and os.path.exists(seatbelt.PROGRAM):
            return seatbelt.Seatbelt()
        if sys.platform != "linux" or not seccomp.is_supported():
            return None
        version = landlock.kernel_version()
        if self._wanted != "landlock" and (program := find_bubblewrap()):
            return Bubblewrap(program, version)
        if self._wanted != "bubblewrap" and version >= landlock.TRUNCATION:
            return landlock.Landlock(version)
        return None

    def describe(self) -> str:
        """One line for `status`: what this machine really enforces. It starts with `none` if that is nothing."""
        if self._mechanism is None:
            return f"none: {_MISSING[self._wanted]}, so only plugins with --no-sandbox start"
        return self._mechanism.describe()

    def check(self, grants: Grants) -> None:
        """Refuses, with GRANT_REFUSED or SANDBOX_UNAVAILABLE, grants that cannot be enforced safely here."""
        if grants.sandboxed:
            self._enforce(grants)
        elif not grants.network:
            cause = "Without the sandbox, nothing can take the network away."
            raise Refusal(Code.GRANT_REFUSED, cause, "Give only one of --no-network and --no-sandbox.")

    def is_local(self, grants: Grants) -> bool:
        """Whether a provider with these grants has no network, no host socket and no hardware."""
        return grants.sandboxed and self._mechanism is not None and not grants.network and not grants.endpoints()

    @asynccontextmanager
    async def launch(
        self,
        command: Command,
        grants: Grants,
        *,
        folder: Path,
        cwd: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        extra_read: Sequence[Path] = (),
        pass_fds: Sequence[int] = (),
    ) -> AsyncIterator[Process]:
        """Runs a provider for the length of the block. Leaving it closes stdin, then sends SIGTERM, then SIGKILL.

        `folder` is the plugin's own, inside the state; its data, temporary and cache folders are made there. `cwd`
        defaults to the data folder, and is not a grant. `env` goes on top of a minimal environment, and may hold
        secrets. `extra_read` may lie inside the state. `pass_fds` keep their numbers, and the caller closes its copies.

        Refuses as `check` does, or with COMMAND_NOT_FOUND, SETTING_INVALID or SYSTEM_ERROR.
        """
        for name, value in (env or {}).items():
            if not name or "=" in name or "\0" in name + value:
                raise Refusal(Code.SETTING_INVALID, f"The variable {name!r} has a bad name or holds a NUL character.")
        start = real(cwd or data_folder(folder))
        try:
            confinement, path = await trio.to_thread.run_sync(self._prepare, command, grants, folder, start, extra_read)
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"The plugin's folders cannot be prepared: {error}.") from error
        environment = {**base_environment(folder, grants), "PATH": path, **(env or {})}
        async with open_process(command.argv, environment, start, confinement, pass_fds) as process:
            yield process

    def _enforce(self, grants: Grants) -> tuple[Mechanism, View]:
        if self._mechanism is None:
            raise Refusal(Code.SANDBOX_UNAVAILABLE, f"There is no sandbox: {_MISSING[self._wanted]}.")
        view = view_of(grants, self._private)
        self._mechanism.check(view)
        return self._mechanism, view

    def _prepare(
        self, command: Command, grants: Grants, folder: Path, cwd: Path, extra_read: Sequence[Path]
    ) -> tuple[Confinement, str]:
        own = [private_folder(path) for path in own_folders(folder)]
        if not cwd.is_dir():
            remedy = "Give another with `gatepost plugin set NAME --cwd DIR`."
            raise Refusal(Code.COMMAND_NOT_FOUND, f"The plugin's working folder, {cwd}, is missing.", remedy)
        if not grants.sandboxed:
            self.check(grants)
            return Confinement(), command.path
        mechanism, view = self._enforce(grants)
        view.allow_runtime(map(Path, command.runtime))
        view.allow_runtime(path for path in certificate_paths() if grants.network and not is_broad(path))
        view.links = {Path(link): text for link, text in command.links} | view.links
        for path in extra_read:
            view.allow(path, Access.READ)
        for path in own:
            view.allow(path, Access.WRITE)
        # Under Landlock a search would stop at a program that it can see and cannot run.
        usable = [entry for entry in command.path.split(os.pathsep) if view.access(real(entry)) >= Access.READ]
        return mechanism.confine(view, cwd), os.pathsep.join(usable) or os.defpath
