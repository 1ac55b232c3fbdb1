"""The backup file: a ZIP of a manifest, the key file, and each table as of one moment, in COPY's text format.

It holds no SQL. The schema is made by the migrations that the manifest names, so a backup can be restored on any
version of PostgreSQL, by its own release of Gatepost or a later one.
"""

import zlib
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
import psycopg
from psycopg.sql import SQL, Identifier

from gatepost.protocol.codec import Message, to_json
from gatepost.protocol.errors import Code, Refusal

from ..database import DatabaseLost, load_queries
from ..database.connection import connect
from ..keys import KEY_FILE, HubKeys, KeyFile

QUERIES = load_queries(__file__)

_MANIFEST = "manifest.json"
_BLOCK_BYTES = 1024 * 1024


class Manifest(Message, frozen=True):
    made_at: datetime
    migrations: tuple[str, ...]
    tables: tuple[str, ...]


def write_archive(file: IO[bytes], dsn: str, keys: HubKeys) -> Manifest:
    try:
        with connect(dsn) as db, db.transaction(), ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            [(made_at, migrations)] = db.execute(QUERIES.moment.sql)
            manifest = Manifest(made_at, tuple(migrations), _tables(db))
            archive.writestr(_MANIFEST, to_json(manifest))
            for table in manifest.tables:
                with (
                    archive.open(f"tables/{table}", "w", force_zip64=True) as member,
                    db.cursor().copy(SQL("COPY {} TO STDOUT").format(Identifier(table))) as rows,
                ):
                    for row in rows:
                        member.write(row)
            archive.writestr(KEY_FILE, to_json(keys.file))
    except psycopg.Error as error:
        raise DatabaseLost(str(error)) from None
    return manifest


class Archive:
    """A backup that has been read through once, and found whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with ZipFile(path) as archive:
                if damaged := archive.testzip():
                    raise BadZipFile(f"its {damaged} is damaged")
                self.manifest = msgspec.json.decode(archive.read(_MANIFEST), type=Manifest)
                self.keys = msgspec.json.decode(archive.read(KEY_FILE), type=KeyFile)
                for table in self.manifest.tables:
                    archive.getinfo(f"tables/{table}")
        except (OSError, BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
            remedy = "Give a file that `gatepost backup` wrote."
            raise Refusal(Code.FILE_INVALID, f"{path} is not a whole backup: {error}", remedy) from None

    def load(self, db: psycopg.Connection[Any]) -> None:
        """In a transaction, into the schema that the manifest names. Triggers did their work when the rows were new."""
        tables = [table for table in _tables(db) if table in self.manifest.tables]
        references = [(Identifier(t), Identifier(n), SQL(d)) for t, n, d in db.execute(QUERIES.references.sql)]
        for table, name, _ in references:
            db.execute(SQL("ALTER TABLE {} DROP CONSTRAINT {}").format(table, name))
        with ZipFile(self._path) as archive:
            for member in tables:
                table = Identifier(member)
                db.execute(SQL("TRUNCATE {0}; ALTER TABLE {0} DISABLE TRIGGER USER").format(table))
                with (
                    archive.open(f"tables/{member}") as rows,
                    db.cursor().copy(SQL("COPY {} FROM STDIN").format(table)) as copy,
                ):
                    while block := rows.read(_BLOCK_BYTES):
                        copy.write(block)
                db.execute(SQL("ALTER TABLE {0} ENABLE TRIGGER USER; ANALYZE {0}").format(table))
        for reference in references:
            db.execute(SQL("ALTER TABLE {} ADD CONSTRAINT {} {}").format(*reference))


def _tables(db: psycopg.Connection[Any]) -> tuple[str, ...]:
    return tuple(table for (table,) in db.execute(QUERIES.tables.sql))
