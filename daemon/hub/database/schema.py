"""Brings a database's schema up to this release."""

from pathlib import Path

import psycopg
import trio

from gatepost.protocol.errors import Code, Refusal

from .connection import DatabaseLost, connect

_FOLDER = Path(__file__).with_name("migrations")
_LOCK = int.from_bytes(b"gatepost")


async def migrate(dsn: str, folder: Path = _FOLDER) -> None:
    """Applies, in one transaction, each `NNN_name.sql` that the database has not had. Pods take turns."""
    await trio.to_thread.run_sync(_migrate, dsn, folder, abandon_on_cancel=True)


def _migrate(dsn: str, folder: Path) -> None:
    files = {path.stem: path for path in sorted(folder.glob("[0-9]*.sql"))}
    try:
        with connect(dsn) as connection, connection.transaction():
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise Refusal(
                    Code.SETTING_INVALID, f"The database's encoding is {encoding}.", "Create it with ENCODING 'UTF8'."
                )
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
            connection.execute(
                "CREATE TABLE IF NOT EXISTS migrations (name text PRIMARY KEY, applied timestamptz DEFAULT now())"
            )
            applied = {name for (name,) in connection.execute("SELECT name FROM migrations")}
            if unknown := sorted(applied - files.keys()):
                raise Refusal(
                    Code.CONFLICT,
                    f"The database has a migration that this release lacks: {', '.join(unknown)}.",
                    "Run the release that last used it, or a later one.",
                )
            for name, path in files.items():
                if name not in applied:
                    connection.execute(path.read_bytes())
                    connection.execute("INSERT INTO migrations (name) VALUES (%s)", [name])
    except psycopg.errors.InsufficientPrivilege as error:
        raise Refusal(
            Code.SETTING_INVALID,
            f"The database refused a migration: {error.diag.message_primary}.",
            "Make the hub's role the owner of its database.",
        ) from None
    except psycopg.OperationalError as error:
        raise DatabaseLost(str(error), maybe_committed=True) from None
