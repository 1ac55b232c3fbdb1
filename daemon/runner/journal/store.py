"""The journal on disk: SQLite, in a private folder that must stay the one that was opened.

A hub that was restored from a backup asks again about writes that it had acknowledged. The latest keep their receipts
for that. Each older one is folded into a mark of a few bytes, which only stops its absence from meaning anything.
"""

import hashlib
import os
import sqlite3
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec.structs import astuple

from gatepost.daemon.home import private_folder
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import Phase

_FORMAT = 1
_REMEMBERED_DAYS = 30
_KEPT_RECEIPTS = 2000
_FOLD_EVERY = 100
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE calls (
        call TEXT PRIMARY KEY, link TEXT NOT NULL, write INTEGER NOT NULL, phase TEXT NOT NULL,
        subject BLOB, report BLOB, acknowledged INTEGER NOT NULL
    );
    CREATE TABLE links (number INTEGER PRIMARY KEY, link TEXT NOT NULL UNIQUE, ended_at REAL);
    CREATE TABLE folded (mark INTEGER PRIMARY KEY, link INTEGER NOT NULL);
    CREATE TABLE events (key TEXT PRIMARY KEY, event BLOB NOT NULL);
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""


class Entry(msgspec.Struct, frozen=True):
    call: str
    link: str
    write: bool
    phase: str
    subject: bytes | None
    report: bytes | None = None
    acknowledged: bool = False

    @property
    def folded(self) -> bool:
        """All that is still known of this write is that it came."""
        return self.acknowledged and self.report is None


@dataclass(slots=True)
class Changes:
    """One commit. A value of None deletes."""

    calls: dict[str, Entry | None] = field(default_factory=dict)
    events: dict[str, bytes | None] = field(default_factory=dict)
    link: str | None = None
    flush: bool = False


class Store(Protocol):
    """Every method blocks, and refuses with `journal_unavailable`."""

    failure: Refusal | None
    """Set once the disk can no longer be trusted. Nothing is committed after that."""

    def commit(self, changes: Changes) -> None: ...
    def entry(self, call: str) -> Entry | None: ...
    def unacknowledged(self) -> list[Entry]: ...
    def remembers(self, link: str) -> bool: ...
    def size(self) -> int: ...
    def events(self, most: int, most_bytes: int, skipped: Collection[str]) -> list[tuple[str, bytes]]: ...


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self.failure: Refusal | None = None
        self._paths = os.fspath(folder), os.fspath(folder / "journal.sqlite")
        self._flushing = True
        self._unfolded = 0
        with self._guarded():
            if folder.is_symlink():
                raise Refusal(Code.JOURNAL_UNAVAILABLE, "The journal's folder is a symbolic link.")
            private_folder(folder)
            self._db = sqlite3.connect(self._paths[1], isolation_level=None, check_same_thread=False, timeout=1)
            self._db.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8388608;"
            )
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise Refusal(Code.JOURNAL_UNAVAILABLE, "A later Gatepost wrote this journal.", "Upgrade Gatepost.")
            if not found:
                self._db.executescript(_SCHEMA)
            self._identity = self._find()

    def close(self) -> None:
        self._db.close()

    def commit(self, changes: Changes) -> None:
        if self.failure:
            raise self.failure
        with self._guarded():
            if self._find() != self._identity:
                raise Refusal(Code.JOURNAL_UNAVAILABLE, "The journal's folder was moved, replaced or opened to others.")
            if changes.flush != self._flushing:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if changes.flush else 'NORMAL'}")
                self._flushing = changes.flush
            with self._db:
                self._db.execute("BEGIN")
                self._apply(changes)

    def entry(self, call: str) -> Entry | None:
        with self._guarded():
            row = self._db.execute("SELECT * FROM calls WHERE call = ?", (call,)).fetchone()
            if row:
                return Entry(*row)
            folded = "SELECT links.link FROM folded JOIN links ON number = folded.link WHERE mark = ?"
            row = self._db.execute(folded, (_mark(call),)).fetchone()
        return Entry(call, row[0], True, Phase.SETTLED, None, None, True) if row else None

    def unacknowledged(self) -> list[Entry]:
        with self._guarded():
            return [Entry(*row) for row in self._db.execute("SELECT * FROM calls WHERE NOT acknowledged")]

    def remembers(self, link: str) -> bool:
        with self._guarded():
            return bool(self._db.execute("SELECT 1 FROM links WHERE link = ?", (link,)).fetchone())

    def size(self) -> int:
        """The bytes in use. The file itself shrinks only at a new link."""
        used = "SELECT (page_count - freelist_count) * page_size"
        with self._guarded():
            sizes = self._db.execute(f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
            return int(sizes.fetchall()[0][0])

    def events(self, most: int, most_bytes: int, skipped: Collection[str]) -> list[tuple[str, bytes]]:
        """The oldest that are not skipped: as many as fit, and at least one."""
        found: list[tuple[str, bytes]] = []
        with self._guarded():
            sizes = "SELECT key, length(event) FROM events ORDER BY rowid LIMIT ?"
            for key, size in self._db.execute(sizes, (most + len(skipped),)).fetchall():
                if key not in skipped:
                    most_bytes -= size
                    if found and (most_bytes < 0 or len(found) == most):
                        break
                    found += self._db.execute("SELECT key, event FROM events WHERE key = ?", (key,))
        return found

    def _apply(self, changes: Changes) -> None:
        run = self._db.executemany
        if kept := [entry for entry in changes.calls.values() if entry]:
            run("REPLACE INTO calls VALUES (?, ?, ?, ?, ?, ?, ?)", map(astuple, kept))
        if len(kept) < len(changes.calls):
            run("DELETE FROM calls WHERE call = ?", [(call,) for call, entry in changes.calls.items() if not entry])
        if changes.events:
            run("INSERT OR IGNORE INTO events VALUES (?, ?)", [item for item in changes.events.items() if item[1]])
            run("DELETE FROM events WHERE key = ?", [(key,) for key, event in changes.events.items() if not event])
        if changes.link:
            self._begin_link(changes.link)
        self._unfolded += sum(entry.acknowledged for entry in kept)
        if changes.link or self._unfolded >= _FOLD_EVERY:
            self._fold()

    def _fold(self) -> None:
        old = self._db.execute(
            "SELECT call, number FROM calls CROSS JOIN links USING (link) WHERE acknowledged"
            " ORDER BY calls.rowid DESC LIMIT -1 OFFSET ?",
            (_KEPT_RECEIPTS,),
        ).fetchall()
        self._db.executemany("REPLACE INTO folded VALUES (?, ?)", [(_mark(call), link) for call, link in old])
        self._db.executemany("DELETE FROM calls WHERE call = ?", [(call,) for call, _ in old])
        self._unfolded = 0

    def _begin_link(self, link: str) -> None:
        """A link and its writes are forgotten together: a write's absence means something only while both are known."""
        run = self._db.execute
        run("UPDATE links SET ended_at = julianday() WHERE ended_at IS NULL")
        run("INSERT OR IGNORE INTO links (link) VALUES (?)", (link,))
        if run("DELETE FROM links WHERE ended_at < julianday() - ?", (_REMEMBERED_DAYS,)).rowcount:
            run("DELETE FROM calls WHERE acknowledged AND link NOT IN (SELECT link FROM links)")
            run("DELETE FROM folded WHERE link NOT IN (SELECT number FROM links)")
        run("PRAGMA incremental_vacuum").fetchall()

    def _find(self) -> tuple[int, ...]:
        folder, file = map(os.lstat, self._paths)
        return folder.st_dev, folder.st_ino, folder.st_mode & ~stat.S_ISGID, file.st_ino

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.failure = Refusal(Code.JOURNAL_UNAVAILABLE, refusal.message, refusal.remedy)
            raise self.failure from None
        except (sqlite3.Error, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error  # With no path: this leaves the device.
            failure = Refusal(Code.JOURNAL_UNAVAILABLE, f"The device's journal failed: {reason}.")
            # A full disk rolls back cleanly and can be cleared. After a failed flush, the disk's content is unknown.
            if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_FULL:
                self.failure = failure
            raise failure from None


def _mark(call: str) -> int:
    """Two calls that shared a mark would only leave one of them in doubt."""
    return int.from_bytes(hashlib.blake2b(call.encode(), digest_size=8).digest(), signed=True)
