"""A real PostgreSQL server for a whole test session, run as a hub runs its own."""

import itertools
import tempfile
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
import trio
from psycopg.conninfo import make_conninfo

from gatepost.daemon.hub.database.embedded import serve_embedded


class Postgres:
    def __init__(self, dsn):
        self.dsn = dsn
        self._numbers = itertools.count()

    def new_database(self):
        """The DSN of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return make_conninfo(self.dsn, dbname=name)


@contextmanager
def running_postgres():
    """Runs a server from a thread of its own, so that plain and trio code can both use it."""
    started, stop = Future(), threading.Event()

    async def serve(folder):
        async with trio.open_nursery() as nursery:
            try:
                started.set_result(await nursery.start(serve_embedded, folder / "database", folder / "run"))
            except Exception as error:
                started.set_exception(error)
            await trio.to_thread.run_sync(stop.wait)
            nursery.cancel_scope.cancel()

    with tempfile.TemporaryDirectory(prefix="pg-", dir="/tmp") as folder:  # A socket's path must be short.
        thread = threading.Thread(target=trio.run, args=(serve, Path(folder)), daemon=True)
        thread.start()
        try:
            yield Postgres(started.result())
        finally:
            stop.set()
            thread.join()


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server
