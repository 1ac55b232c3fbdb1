"""Restores a backup, so that it neither replays nor revives.

The hub went on after the backup was made, and what it did then is lost. So every open call may have run, and every
credential may have been revoked. `restore.sql` says what follows for each table. A row in `restores` keeps any hub off
the database from the moment that it is loaded until those rules have been applied.
"""

import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import psycopg
import trio

from gatepost.daemon.home import Home, private_folder, write_private
from gatepost.daemon.settings import Settings
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal

from ..database import DatabaseLost, load_queries, migrate, schema
from ..database.connection import connect
from ..database.embedded import serve_embedded
from ..keys import KEY_FILE, keys_folder, read_key_file
from .archive import Archive
from .pods import SQL as PODS_SQL

SQL = load_queries(__file__)

_MIGRATIONS = Path(schema.__file__).with_name("migrations")


class Restored(msgspec.Struct):
    uncertain: int
    devices: int
    tokens: int
    approvers: int
    set_aside: list[str] = []


async def restore(home: Home, settings: Settings, archive: Archive) -> Restored:
    """Overwrites nothing: a database of the user's own must be empty, and this home's is set aside."""
    if archive.keys.channel != settings.channel:
        remedy = f"Run it with --channel {archive.keys.channel}."
        raise Refusal(Code.FILE_INVALID, f"The backup is of another channel than {settings.channel}.", remedy)
    if not set(archive.manifest.migrations) <= {path.stem for path in _MIGRATIONS.iterdir()}:
        raise Refusal(Code.FILE_INVALID, "The backup was made by a later release.", "Upgrade Gatepost first.")
    key_file, embedded = keys_folder(home, settings) / KEY_FILE, private_folder(home.hub) / "database"
    if settings.keys and key_file.exists() and _own_serial(key_file, archive) is None:
        raise Refusal(Code.CONFLICT, f"{key_file} holds another hub's keys.", "Give --keys an empty folder.")

    shutil.rmtree(draft := embedded.with_suffix(".draft"), ignore_errors=True)
    async with _database(home, settings, draft) as dsn:
        with _transaction(dsn) as db:
            _require_empty(db, archive)
        with tempfile.TemporaryDirectory() as then:
            for name in archive.manifest.migrations:
                shutil.copy(_MIGRATIONS / f"{name}.sql", then)
            await migrate(dsn, Path(then))
        with _transaction(dsn) as db:
            _require_alone(db)
            _require_empty(db, archive)
            archive.load(db)
            db.execute(SQL.begin.sql)
            if settings.database:  # Before the commit, since finishing in place has no backup to take them from.
                set_aside = _put_keys(key_file, archive)
        restored = await _quarantine(dsn)
    if not settings.database:  # Until here, the hub that this home had is untouched.
        set_aside = [*_put_keys(key_file, archive), *_set_aside(embedded)]
        draft.rename(embedded)
    restored.set_aside = set_aside
    return restored


async def restore_in_place(home: Home, settings: Settings) -> Restored:
    """For a database that was put back by other means."""
    if not settings.database and not (home.hub / "database").exists():
        raise Refusal(Code.NOT_FOUND, f"There is no embedded database in {home.hub}.", "Give --database.")
    async with _database(home, settings, home.hub / "database") as dsn:
        with _transaction(dsn) as db:
            if not _has_schema(db):  # Success here would vouch for the database that was meant.
                raise Refusal(Code.NOT_FOUND, "No hub has used this database.", "Name the one that was put back.")
        return await _quarantine(dsn)


async def _quarantine(dsn: str) -> Restored:
    await migrate(dsn)
    with _transaction(dsn) as db:
        _require_alone(db)
        db.execute(SQL.quarantine.sql)
        [counts] = db.execute(SQL.count.sql)
    return Restored(*counts)


@asynccontextmanager
async def _database(home: Home, settings: Settings, embedded: Path) -> AsyncIterator[str]:
    async with trio.open_nursery() as nursery:
        yield settings.database or await nursery.start(serve_embedded, embedded, home.make_sockets_folder())
        nursery.cancel_scope.cancel()


@contextmanager
def _transaction(dsn: str) -> Iterator[psycopg.Connection[Any]]:
    try:
        with connect(dsn) as db, db.transaction():
            db.execute(PODS_SQL.take_turn.sql)
            yield db
    except psycopg.Error as error:
        raise DatabaseLost(error.diag.message_primary or str(error)) from None


def _has_schema(db: psycopg.Connection[Any]) -> bool:
    return db.execute(SQL.has_schema.sql).fetchone() == (True,)


def _require_empty(db: psycopg.Connection[Any], archive: Archive) -> None:
    """One on which a hub has only started will do, if its schema is no later than the backup's."""
    if _has_schema(db):
        [(used, migrations)] = db.execute(SQL.contents.sql)
        if used or not set(migrations) <= set(archive.manifest.migrations):
            remedy = "Create an empty database, and give that as --database."
            raise Refusal(Code.CONFLICT, "The database is not empty, and a restore overwrites nothing.", remedy)


def _require_alone(db: psycopg.Connection[Any]) -> None:
    if pod := db.execute("SELECT host FROM live_pods").fetchone():
        raise Refusal(Code.ALREADY_RUNNING, f"A hub on {pod[0]} is using the database.", "Stop every pod first.")


def _put_keys(key_file: Path, archive: Archive) -> list[str]:
    """Keys that were rotated or revoked since stay so. Another hub's are set aside."""
    serial = _own_serial(key_file, archive)
    set_aside = _set_aside(key_file) if serial is None else []
    if serial is None or serial < archive.keys.serial:
        key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(key_file, to_json(archive.keys))
    return set_aside


def _own_serial(key_file: Path, archive: Archive) -> int | None:
    """The serial of the key file that is there now, if it is the same hub's."""
    with suppress(Refusal):
        present = read_key_file(key_file, archive.keys.channel)
        return present.serial if present.secret == archive.keys.secret else None
    return None


def _set_aside(path: Path) -> list[str]:
    if not path.exists():
        return []
    return [str(path.rename(f"{path}.before-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"))]
