"""The folder that the plugin is confined to.

A path is first resolved as text, links and all, and must then lie inside the root. It is opened one component at a
time, following no link, so a link that appears after the check makes the call fail and cannot lead it outside.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gatepost.plugin import NotStarted

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_LONGEST_PATH = 4096


def printable(path: Path | str) -> str:
    """A name need not be UTF-8, but JSON must."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def refusing(path: str) -> Iterator[None]:
    """Around steps that change nothing: turns the system's errors into refusals."""
    try:
        yield
    except OSError as error:
        raise NotStarted(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise NotStarted(f"{path} is not UTF-8 text. The export tool gives its bytes.") from None


@contextmanager
def open_folder(name: str | Path, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(name: str, folder: int) -> BinaryIO:
    """Looks before opening, since opening a device can have an effect, and after, since it may have been swapped."""
    require_regular(name, os.stat(name, dir_fd=folder, follow_symlinks=False))
    file = open(name, "rb", opener=lambda *_: os.open(name, _FILE, dir_fd=folder))  # noqa: SIM115
    try:
        require_regular(name, os.fstat(file.fileno()))
    except NotStarted:
        file.close()
        raise
    return file


def require_regular(name: str, found: os.stat_result) -> None:
    if not stat.S_ISREG(found.st_mode):
        kind = "a folder" if stat.S_ISDIR(found.st_mode) else "not a regular file"
        raise NotStarted(f"{printable(name or '.')} is {kind}.")


class Root:
    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(os.path.expanduser(path)))

    def resolve(self, path: str, *, follow: bool = True) -> Path:
        """The path relative to the root, free of links. Without `follow`, its last component may be one."""
        if "\0" in path or len(path) > _LONGEST_PATH:
            raise NotStarted(f"A path has at most {_LONGEST_PATH} characters, and no NUL.")
        if path.partition("/")[0] == "~":  # A write would make a folder of that name, which is perilous to remove.
            raise NotStarted("~ does not mean a home folder here. Give a path relative to the root.")
        whole = self.path / path
        if follow or whole.name == "..":
            real = Path(os.path.realpath(whole))
        else:
            real = Path(os.path.realpath(whole.parent), whole.name)
        if not real.is_relative_to(self.path):
            raise NotStarted(f"{path} is outside the plugin's root. Give a path relative to the root.")
        return real.relative_to(self.path)

    @contextmanager
    def folder(self, path: Path, *, create: bool = False) -> Iterator[int]:
        """Opens a folder that `resolve` gave."""
        descriptor = os.open(self.path, _FOLDER)
        try:
            for name in path.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=descriptor)
                        os.fsync(descriptor)
                parent, descriptor = descriptor, os.open(name, _FOLDER, dir_fd=descriptor)
                os.close(parent)
            yield descriptor
        finally:
            os.close(descriptor)

    def open(self, path: Path) -> BinaryIO:
        with self.folder(path.parent) as folder:
            return open_file(path.name or ".", folder)

    def read(self, path: Path, limit: int) -> bytes:
        """A whole file, if it is within the limit."""
        with self.open(path) as file:
            if os.fstat(file.fileno()).st_size > limit or len(data := file.read(limit + 1)) > limit:
                raise NotStarted(f"{printable(path)} is larger than this tool's limit of {limit >> 20} MiB.")
        return data

    def find(self, path: Path) -> os.stat_result | None:
        with suppress(FileNotFoundError), self.folder(path.parent) as folder:
            return os.stat(path.name or ".", dir_fd=folder, follow_symlinks=False)
        return None
