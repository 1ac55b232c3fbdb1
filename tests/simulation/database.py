"""A real PostgreSQL, on simulated time and one statement at a time.

The hub's own pool runs unchanged, over sessions that block. Its transactions still interleave: a statement that meets
a lock gives up at once, and is tried again a simulated moment later. `now()` and `clock_timestamp()` are shadowed by
functions that read the simulated clock.
"""

import math
import random
from contextlib import closing, contextmanager

import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.errors import error_from_result

from gatepost.daemon.hub.database import DatabaseLost, migrate
from gatepost.daemon.hub.database.connection import Connection, connect
from tests.simulation.determinism import latency, now
from tests.simulation.faults import COMMITS
from tests.support.postgres import running_postgres

_OPTIONS = "search_path=public,pg_catalog sim.now=0 sim.clock=0 synchronous_commit=off jit=off enable_seqscan=off"
_CLOCK = "CREATE FUNCTION public.{}() RETURNS timestamptz STABLE LANGUAGE sql AS $$ SELECT to_timestamp({}) $$"


class _Locked(Exception):
    pass


class _Backend(Connection):
    """Never yields to another task."""

    def __init__(self, dsn):
        super().__init__(connect(dsn), math.inf)
        self._pq.nonblocking, self._planned = 0, math.inf
        self.prelude = []
        """Statements that go ahead of each exchange, in the same round trip."""
        self.run("SET lock_timeout = 1; SET plan_cache_mode = force_generic_plan; LISTEN gatepost")

    def run(self, sql):
        result = self._pq.exec_(sql.encode())
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise error_from_result(result)

    def notices(self):
        """Its own, which a session gets with the answer to its commit."""
        heard = iter(self._pq.notifies, None)
        return [notice.extra.decode() for notice in heard if notice.be_pid == self._pq.backend_pid]

    async def _exchange(self, commits, send, *arguments):
        self._pq.enter_pipeline_mode()
        for sql in self.prelude:
            self._pq.send_query_params(sql.encode(), None)
        send(*arguments)
        self._pq.pipeline_sync()
        *_, result = [list(iter(self._pq.get_result, None))[-1] for _ in range(len(self.prelude) + 1)]
        self._pq.get_result()
        self._pq.exit_pipeline_mode()
        if result.status == pq.ExecStatus.FATAL_ERROR:
            error = error_from_result(result)
            raise _Locked if error.sqlstate == "55P03" else self._explain(error, commits)
        return result


class Server:
    """One database, which each run empties."""

    def __init__(self, dsn):
        self.dsn = make_conninfo(dsn, options=" ".join(f"-c {option}" for option in _OPTIONS.split()))
        self.admin = psycopg.connect(self.dsn, autocommit=True)
        for function, setting in ("now", "sim.now"), ("clock_timestamp", "sim.clock"):
            self.admin.execute(_CLOCK.format(function, f"current_setting('{setting}')::float8"))
        trio.run(migrate, self.dsn)
        found = self.admin.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        self._tables = [name for (name,) in found]
        for table in self._tables:  # New statistics would change plans, and so the order of rows.
            self.admin.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        self.backends, self.free, self.listeners = [], [], []

    def empty(self):
        self.admin.execute(f"TRUNCATE {', '.join(self._tables)} RESTART IDENTITY")
        self.free = self.backends[::-1]

    def take(self):
        if not self.free:
            self.backends.append(backend := _Backend(self.dsn))
            return backend
        return self.free.pop()

    def close(self):
        for connection in (self.admin, *self.backends):
            connection.close()


@contextmanager
def open_server():
    """Of its own: NOTIFY takes a lock that all of a server's databases share, and a wait for it would change a run."""
    with running_postgres() as postgres, closing(Server(postgres.new_database())) as server:
        yield server


class Session:
    """Stands in for one of a hub process's connections."""

    def __init__(self, process):
        self._process, self._server = process, process.world.server
        self._backend, self._began, self._ran = self._server.take(), None, set()
        self._told, self._heard = trio.open_memory_channel(math.inf)
        process.resources.append(self)

    @classmethod
    async def open(cls, process, deadline):
        await latency()
        if not process.alive or now() < process.world.database_back_at:
            raise DatabaseLost("It refuses connections.")
        return cls(process)

    @property
    def status(self):
        return self._backend.status if self._backend else pq.TransactionStatus.UNKNOWN

    @property
    def reusable(self):
        return self.status == pq.TransactionStatus.IDLE

    @property
    def dismissed(self):
        return not self._backend

    def close(self):
        if backend := self._backend:
            self._backend = None
            backend.run("ROLLBACK; SELECT pg_advisory_unlock_all()")
            self._server.free.append(backend)
            self._told.close()
            if self._told in self._server.listeners:
                self._server.listeners.remove(self._told)

    async def notice(self):
        async for topic in self._heard:
            await latency()
            return "gatepost", topic
        raise DatabaseLost("The connection closed.")

    async def command(self, sql, *, commits=False):
        await self._reach()
        if sql.startswith(b"LISTEN"):
            self._server.listeners.append(self._told)
        elif sql == b"BEGIN":
            self._began, self._ran = now(), set()
            self._backend.run("BEGIN")
        elif sql == b"COMMIT":
            await self._commit(self._end)
        else:
            self._backend.run(sql.decode())

    async def execute(self, query, parameters):
        await self._reach()
        if self.reusable:
            self._began, self._ran = None, {query.name}
            return await self._commit(lambda: self._statement(query, parameters))
        self._ran.add(query.name)
        return await self._statement(query, parameters)

    async def _end(self):
        self._backend.run("SET LOCAL lock_timeout = 0; COMMIT")

    async def _statement(self, query, parameters):
        for _ in range(3000):  # The hub's statement timeout.
            clocks = [f"SET sim.now = {self._began or now():.6f}", f"SET sim.clock = {now():.6f}"]
            self._backend.prelude = clocks + ["SAVEPOINT attempt"] * bool(self._began)
            try:
                return await self._backend.execute(query, parameters)
            except _Locked:
                if self._began:
                    self._backend.run("ROLLBACK TO attempt")
            await self._reach(0.01)
        raise DatabaseLost("The statement timed out.")

    async def _commit(self, commit):
        process = self._process
        step = next((step for query, step in COMMITS.items() if query in self._ran), None)
        fault = step and process.world.faults.at(step, "hub")
        stall, early = random.uniform(0.5, 9) * (fault == "stalled"), random.random() < 0.5
        if fault == "kill before":
            process.crash()
        elif fault == "outage before":
            process.world.lose_database()
        await self._reach(stall * early)
        answer = await commit()
        for topic in self._backend.notices():
            for listener in self._server.listeners:
                listener.send_nowait(topic)
        if fault == "kill after":
            process.crash()
        elif fault == "answer lost":
            self.close()
        elif fault == "outage after":
            process.world.lose_database(sparing=self)
        await self._reach(stall * (not early), maybe_committed=True)
        return answer

    async def _reach(self, seconds=0, maybe_committed=False):
        try:
            await trio.sleep(seconds + random.expovariate(2000))
        except trio.Cancelled:
            self.close()
            raise
        if not maybe_committed and now() < self._process.world.database_back_at:
            self.close()
        if not self._backend:
            raise DatabaseLost("The connection closed.", maybe_committed=maybe_committed)
