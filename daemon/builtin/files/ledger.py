"""The evidence for each write, kept by idempotency key in the plugin's data folder."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from os import fsdecode, fsencode
from pathlib import Path
from typing import Literal, NamedTuple

Outcome = Literal["succeeded", "failed", "unknown"]

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
CREATE TABLE IF NOT EXISTS outcomes (key TEXT PRIMARY KEY, outcome TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS renames (key TEXT PRIMARY KEY, source BLOB, target BLOB, draft INTEGER, identity TEXT);
"""


class Rename(NamedTuple):
    """The one step at which a write takes effect."""

    key: str
    source: Path
    target: Path
    draft: bool
    """The source is a file of our own making."""
    identity: str | None = None
    """Of what is to be renamed. None while a draft is unfinished."""


class Ledger:
    """Use it only while it is `held`. Each change is on disk when its method returns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def held(self) -> Iterator[None]:
        """Excludes other threads, and another process of this plugin."""
        with open(self._folder / "ledger.lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._folder / "ledger.sqlite3", check_same_thread=False)
        database.executescript(_SCHEMA)
        return database

    def outcome(self, key: str) -> Outcome | None:
        row = self._database.execute("SELECT outcome FROM outcomes WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def unsettled(self) -> list[Rename]:
        rows = self._database.execute("SELECT * FROM renames").fetchall()
        return [Rename(key, Path(fsdecode(old)), Path(fsdecode(new)), *rest) for key, old, new, *rest in rows]

    def intend(self, rename: Rename) -> None:
        row = rename.key, fsencode(rename.source), fsencode(rename.target), rename.draft, rename.identity
        with self._database:
            self._database.execute("REPLACE INTO renames VALUES (?, ?, ?, ?, ?)", row)

    def settle(self, key: str, outcome: Outcome | None) -> None:
        """None forgets a write that did nothing and said so, which leaves its key free."""
        with self._database:
            self._database.execute("DELETE FROM renames WHERE key = ?", [key])
            if outcome:
                self._database.execute("INSERT INTO outcomes VALUES (?, ?)", [key, outcome])
