"""Looking for text in a tree of files, within bounds."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice, product
from pathlib import Path

import msgspec

from gatepost.plugin import NotStarted

from .root import Root, open_file, open_folder, printable

_SECONDS = 30
_LARGEST_FILE = 16 << 20
_DEEPEST = 64
_EXCERPT = 300


class Match(msgspec.Struct):
    path: str
    line: int
    text: str


class Findings(msgspec.Struct):
    matches: list[Match]
    truncated: bool
    skipped: int


class Search:
    def __init__(self, query: str, glob: str, *, ignore_case: bool, cancelled: Callable[[], bool]) -> None:
        self._fold = _lower if ignore_case else str
        self._query = self._fold(query.replace("\r\n", "\n"))
        self._globs = _spellings(glob)
        self._start = Path()
        self._cancelled = cancelled
        self._deadline = time.monotonic() + _SECONDS
        self._stopped = False
        self._skipped = 0

    def run(self, root: Root, start: Path, limit: int) -> Findings:
        self._start = start
        with root.folder(start.parent) as parent:
            name = start.name or "."
            is_folder = stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
            found = self._in_folder(parent, name, start) if is_folder else self._in_file(parent, name, start)
            matches = list(islice(found, limit + 1))
        return Findings(matches[:limit], self._stopped or len(matches) > limit, self._skipped)

    def _in_folder(self, parent: int, name: str, path: Path) -> Iterator[Match]:
        with open_folder(name, parent) as folder:
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if self._cancelled() or time.monotonic() > self._deadline:
                    self._stopped = True
                    return
                try:
                    if not entry.is_dir(follow_symlinks=False):
                        yield from self._in_file(folder, entry.name, path / entry.name)
                    elif len(path.parts) >= _DEEPEST:
                        self._skipped += 1
                    elif entry.name != ".git":
                        yield from self._in_folder(folder, entry.name, path / entry.name)
                except (OSError, NotStarted, UnicodeDecodeError):
                    self._skipped += 1

    def _in_file(self, folder: int, name: str, path: Path) -> Iterator[Match]:
        names = {name, str(path), os.sep.join(path.parts[len(self._start.parts) :])}
        if not any(fnmatchcase(known, glob) for known in names if known for glob in self._globs):
            return
        if not self._query:
            yield Match(printable(path), 0, "")
            return
        with open_file(name, folder) as file:
            if (size := os.fstat(file.fileno()).st_size) > _LARGEST_FILE:
                raise NotStarted(f"{printable(path)} is larger than this tool's limit of {_LARGEST_FILE >> 20} MiB.")
            text = file.read(size).decode("utf-8-sig").replace("\r\n", "\n") + "\n"
        folded, line, start = self._fold(text), 1, 0
        while (found := folded.find(self._query, start)) >= 0:
            line += text.count("\n", start, found)
            start = text.find("\n", found) + 1
            yield Match(printable(path), line, _excerpt(text, found, start - 1))
            line += 1


def _spellings(glob: str) -> set[str]:
    """`*` crosses folders already, so each `**/` is either that or nothing. Only the first few are told apart."""
    first, *rest = glob.removeprefix("./").split("**/", 4)
    return {first + "".join(parts) for parts in product(*((part, f"*/{part}") for part in rest))}


def _lower(text: str) -> str:
    """Keeps every position, which `lower` alone would not for "İ". A regex that ignores case is not linear."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _excerpt(text: str, at: int, line_end: int) -> str:
    """The line, or as much of a long one as surrounds the match."""
    line_start = text.rfind("\n", 0, at) + 1
    start = max(line_start, min(at - _EXCERPT // 3, line_end - _EXCERPT))
    end = min(line_end, start + _EXCERPT)
    return "…" * (start > line_start) + text[start:end] + "…" * (end < line_end)
