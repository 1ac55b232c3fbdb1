"""The tools of the files plugin. Their docstrings are read by models."""

import codecs
import mimetypes
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from gatepost.plugin import Content, Context, NotStarted, Plugin, ReconcileAnswer, ReconcileQuery
from gatepost.protocol import VERSION

from .changes import Changes
from .editing import replace_once
from .ledger import Ledger
from .root import Root, printable, refusing
from .search import Findings, Search

_LARGEST_FILE = 16 << 20
_EVIDENCE = {
    "succeeded": "The plugin's ledger shows that the change was made.",
    "failed": "The plugin's ledger shows that the change was not made, and bars it now.",
    "unknown": "The plugin crashed during the change, and another program has changed the files since.",
}

Offset = Annotated[int, Meta(ge=0, le=1 << 62)]
plugin = Plugin("files", VERSION)


class Entry(msgspec.Struct, omit_defaults=True):
    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int | None = None


class Listing(msgspec.Struct):
    entries: list[Entry]
    total: int
    truncated: bool


class Changed(msgspec.Struct):
    path: str


class Exported(msgspec.Struct):
    path: str
    media_type: str
    size: int
    sha256: str


@cache
def _root() -> Root:
    return Root(plugin.settings["root"])


@cache
def _changes() -> Changes:
    return Changes(_root(), Ledger(plugin.data_folder))


def _entry(found: os.DirEntry[str]) -> Entry:
    name = printable(found.name)
    if found.is_file(follow_symlinks=False):
        with suppress(OSError):  # It may have gone since the folder was read.
            return Entry(name, "file", found.stat(follow_symlinks=False).st_size)
    return Entry(name, "link" if found.is_symlink() else "folder" if found.is_dir() else "other")


@plugin.read(name="list")
def list_folder(path: str = ".", offset: Offset = 0, limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000) -> Listing:
    """Lists a folder in order of name. If `truncated` is true, ask again with a higher `offset`.

    Args:
        path: Relative to the root, which is ".".
        offset: How many entries to pass over.
    """
    with refusing(path), _root().folder(_root().resolve(path)) as folder:
        found = sorted(os.scandir(folder), key=lambda entry: entry.name)
        entries = [_entry(entry) for entry in found[offset : offset + limit]]
    return Listing(entries, len(found), offset + limit < len(found))


@plugin.read
def read(path: str, offset: Offset = 0, limit: Annotated[int, Meta(ge=4, le=4 << 20)] = 1 << 20) -> Content:
    """Reads a UTF-8 text file. If there is more, a second block of text gives the offset to go on from.

    Args:
        path: Relative to the root.
        offset: The byte to start at.
        limit: The most bytes to read.
    """
    with refusing(path), _root().open(_root().resolve(path)) as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(min(offset, size))
        data = file.read(min(limit, max(size - offset, 0)))
        if offset and data and data[0] & 0xC0 == 0x80:
            raise NotStarted(f"Offset {offset} is inside a character. Use an offset that an earlier read gave.")
        more = offset + len(data) < size
        text, used = codecs.utf_8_decode(data, "strict", not more)
    blocks = [text if offset else text.removeprefix("\ufeff")]
    if more:
        blocks.append(f"[Truncated: the file has {size} bytes. Read on with offset={offset + used}.]")
    return Content(*blocks)


@plugin.read
def search(
    context: Context,
    query: Annotated[str, Meta(max_length=1000)],
    path: str = ".",
    glob: Annotated[str, Meta(max_length=1000)] = "*",
    ignore_case: bool = False,
    limit: Annotated[int, Meta(ge=1, le=2000)] = 100,
) -> Findings:
    """Finds the lines that hold some text, in a file or under a folder. It does not enter .git folders.

    `truncated` means that there may be more matches. `skipped` counts what could not be searched: links, and files
    that are unreadable, very large or not UTF-8.

    Args:
        query: Literal text, not a pattern. If it is empty, each file that fits `glob` is a match.
        path: Relative to the root, which is ".".
        glob: Only files whose name or path fits, such as "*.py".
    """
    with refusing(path):
        job = Search(query, glob, ignore_case=ignore_case, cancelled=lambda: context.cancelled)
        return job.run(_root(), _root().resolve(path), limit)


@plugin.read(artifacts=["file"])
def export(context: Context, path: str) -> Exported:
    """Makes a file of any kind, up to 16 MiB, into an artifact that can be downloaded.

    Args:
        path: Relative to the root.
    """
    with refusing(path):
        found = _root().resolve(path)
        data = _root().read(found, _LARGEST_FILE)
    media_type, compression = mimetypes.guess_type(f"/{found.name}")
    reference = context.commit("file", data, (not compression and media_type) or "application/octet-stream")
    return Exported(printable(found), reference.media_type, reference.size, reference.sha256)


def reconcile(query: ReconcileQuery) -> ReconcileAnswer:
    """Tells whether a write, edit or move took effect."""
    outcome = _changes().outcome(query.idempotency_key)
    return ReconcileAnswer(outcome, _EVIDENCE[outcome])


@plugin.write(reconcile=reconcile)
def write(context: Context, path: str, content: str) -> Changed:
    """Creates or replaces a text file, and any folders that lead to it.

    Args:
        path: Relative to the root.
        content: The whole new content.
    """
    return Changed(printable(_changes().replace(context.idempotency_key, path, lambda _: content.encode())))


@plugin.write(reconcile=reconcile)
def edit(context: Context, path: str, old: str, new: str) -> Changed:
    """Replaces one passage of a text file, keeping its line endings.

    Args:
        path: Relative to the root.
        old: Text that is in the file exactly once.
        new: What takes its place.
    """
    changed = _changes().replace(
        context.idempotency_key,
        path,
        lambda found: replace_once(_root().read(found, _LARGEST_FILE).decode(), old, new).encode(),
    )
    return Changed(printable(changed))


@plugin.write(reconcile=reconcile)
def move(context: Context, source: str, destination: str) -> Changed:
    """Moves or renames a file, folder or link. It never replaces anything.

    Args:
        source: Relative to the root.
        destination: The full new path, relative to the root.
    """
    return Changed(printable(_changes().move(context.idempotency_key, source, destination)))


@plugin.background
def recover() -> None:
    """At once, while the files are still as a crash left them."""
    _changes().recover()


if __name__ == "__main__":
    if not plugin.settings.get("root"):
        sys.exit("The files plugin needs a folder. Add it with `--set root=FOLDER`.")
    if not _root().path.is_dir():
        sys.exit(f"The files plugin's root, {_root().path}, is not a folder.")
    plugin.run()
