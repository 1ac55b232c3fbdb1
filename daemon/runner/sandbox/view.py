"""The one allow-list that every mechanism enforces: what a provider may do at each path.

A view maps real paths to an access, and the deepest entry above a file decides. The system's folders, the runtime
and the grants are allowed, and whatever is allowed above Gatepost's state hides that state again. Its code is made
read-only again. Last come the plugin's own folders, which lie inside the state.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from gatepost.protocol.errors import Code, Refusal

from .grants import Grants
from .places import SYSTEM, SYSTEM_SECRETS, gatepost_code, key_stores, links_to, real, startup_folders, within


class Access(IntEnum):
    HIDDEN = 0
    READ = 1
    WRITE = 2
    DEVICE = 3  # As WRITE, and its devices and sockets work.


@dataclass
class View:
    network: bool
    private: list[Path]
    entries: dict[Path, Access] = field(default_factory=dict)
    links: dict[Path, str] = field(default_factory=dict)  # The symbolic links that lead to the entries.

    def access(self, path: Path) -> Access:
        return next((self.entries[above] for above in (path, *path.parents) if above in self.entries), Access.HIDDEN)

    def at_least(self, access: Access) -> list[Path]:
        return [path for path, given in self.entries.items() if given >= access]

    def exceptions(self, folder: Path) -> list[Path]:
        """The entries inside a folder that allow less than it does."""
        given = self.access(folder)
        return [path for path, access in self.entries.items() if access < given and within(path, [folder])]

    def allow(self, path: Path, access: Access) -> None:
        self.links |= links_to(path)
        target = real(path)
        if self.access(target) < access:
            self.entries[target] = access
            for secret in self.private:
                if within(secret, [target]):
                    self.restrict(secret, Access.HIDDEN)

    def allow_runtime(self, paths: Iterable[Path]) -> None:
        """Lets a provider read these, where they exist and are no part of the state."""
        for path in paths:
            if os.path.exists(path) and not within(real(path), self.private):
                self.refuse_redirection(path)
                self.allow(path, Access.READ)

    def restrict(self, path: Path, access: Access) -> None:
        if self.access(path) > access:
            self.entries[path] = access

    def refuse_redirection(self, path: Path) -> None:
        """A link that the provider can rewrite would let it choose what its next launch is given."""
        if self.access(real(path)) < Access.WRITE and (link := self.rewritable_link(path)):
            raise _refusal(f"{link} is a link that the plugin could redirect.", "Name the place that it leads to.")

    def rewritable_link(self, path: Path) -> Path | None:
        return next((link for link in links_to(path) if self.access(link.parent) >= Access.WRITE), None)


def view_of(grants: Grants, state: Iterable[Path]) -> View:
    """What any command may reach with these grants. Refuses with GRANT_REFUSED."""
    private = [*state, *key_stores()]
    view = View(grants.network, [real(path) for path in private])
    code = gatepost_code()
    fixed = [*code, *startup_folders()]
    for path in filter(os.path.exists, (*SYSTEM, *([Path("/sys")] if grants.dev else []))):
        view.allow(path, Access.READ)
    for path in filter(os.path.exists, (*SYSTEM_SECRETS, Path.home())):
        if real(path) not in view.entries:
            view.restrict(real(path), Access.HIDDEN)

    granted = [(path, Access.DEVICE) for path in grants.endpoints()]
    for paths, access in ((grants.write, Access.WRITE), (grants.read, Access.READ)):
        granted += [(path, access) for path in map(Path, paths) if not os.path.exists(path) or not path.is_socket()]
    for path, access in granted:
        _vet(path, access, view.private, [real(path) for path in fixed])
    for path, access in granted:
        view.allow(path, access)
    _refuse_redirected_grants(granted)

    for path in fixed:
        view.restrict(real(path), Access.READ)
    for path in code:
        view.allow(path, Access.READ)
    for path in (*fixed, *private):
        if link := view.rewritable_link(path):
            raise _refusal(f"A write grant covers {link}, a link that leads to Gatepost's own files.")
    return view


def _vet(path: Path, access: Access, private: list[Path], fixed: list[Path]) -> None:
    if not path.is_absolute() or not os.path.exists(path):
        raise _refusal(f"{path} does not exist.", "Make it, or correct the path. `--ungrant` takes a grant back.")
    target = real(path)
    if within(target, private):
        raise _refusal(f"{path} is part of Gatepost's private state.")
    if target.is_relative_to("/proc") or target == Path("/dev") or target.is_block_device():
        raise _refusal(f"{path} would expose other processes or whole disks.")
    if access >= Access.WRITE and (within(target, fixed) or target in map(Path, ("/", "/usr", "/etc"))):
        raise _refusal(
            f"Writing to {path} could change Gatepost's code, its interpreter or its service units.",
            "Grant it with --read, or grant another folder.",
        )
    hardware = target.is_relative_to("/dev") and not target.is_relative_to("/dev/shm")
    if access < Access.DEVICE and (hardware or (access is Access.WRITE and target.is_relative_to("/sys"))):
        raise _refusal(f"{path} is hardware.", "Grant it with --dev.")


def _refuse_redirected_grants(granted: list[tuple[Path, Access]]) -> None:
    writable = [real(path) for path, access in granted if access >= Access.WRITE]
    for path, _ in granted:
        for link in links_to(path):
            if within(link.parent, writable):
                raise _refusal(f"{link} is a link that the plugin could redirect.", "Grant the place that it leads to.")


def _refusal(cause: str, remedy: str = "") -> Refusal:
    return Refusal(Code.GRANT_REFUSED, cause, remedy)
