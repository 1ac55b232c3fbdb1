"""Gatepost on its defaults, with the echo server as a plugin: token, signature, sandbox, journal and receipt."""

import asyncio
import json
import os
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psycopg

from gatepost.daemon.home import Home
from gatepost.daemon.hub.database.embedded import embedded_dsn

from .load import Caller, Target
from .processes import ECHO_SERVER, failure, family, running

# Older copies of the newest call and its fact. Ids start with the time, so these sort before every real one.
_STORE_CALLS = """
WITH newest AS (SELECT * FROM calls WHERE state = 'succeeded' ORDER BY id DESC LIMIT 1),
ids AS (
    SELECT lpad(to_hex(n), 12, '0') || left(md5(n::text), length(newest.id) - 12) AS id
    FROM generate_series(1, %s) AS n, newest
),
copied AS (
    INSERT INTO calls
    SELECT copy.* FROM ids, newest, jsonb_populate_record(newest::calls, jsonb_build_object('id', ids.id)) AS copy
)
INSERT INTO facts
SELECT copy.* FROM ids, facts, jsonb_populate_record(facts, jsonb_build_object('call', ids.id)) AS copy
WHERE facts.call = (SELECT id FROM newest)
"""


class Deployment:
    def __init__(self, folder, python):
        self._python, self._log, self._home = python, folder / "gatepost.log", Home(folder / "home", "stable")
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("GATEPOST_")}
        self._environment["GATEPOST_HOME"] = str(self._home.root)
        self._command = [python.with_name("gatepost")]
        self._daemons = ExitStack()
        self._up = self.url = self.token = None

    @property
    def target(self):
        return Target(f"{self.url}/mcp", "bench__echo", {"Authorization": f"Bearer {self.token}"})

    def start(self):
        up = [*self._command, "up", "--json", "--port", "0"]
        process = self._daemons.enter_context(running(up, self._log, env=self._environment, stdout=subprocess.PIPE))
        ready = json.loads(process.stdout.readline() or "{}")
        if "url" not in ready:
            raise failure(f"`gatepost up` ended with {ready}", self._log)
        self._up, self.url = process, ready["url"]

    def stop(self):
        self._daemons.close()

    def set_up(self):
        self.run("plugin", "add", "--json", "bench", "--yes", "--", self._python, ECHO_SERVER)
        self.token = self.run("token", "create", "--json", "bench")["token"]

    def run(self, *arguments):
        done = subprocess.run([*self._command, *arguments], env=self._environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"gatepost {arguments[0]} failed: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def pids(self):
        return family(self._up)

    def daemon_pids(self):
        status = self.run("status", "--json")
        return [status["hub"]["pid"], status["runner"]["pid"]]

    def time_status(self):
        """The median of five, in milliseconds."""
        times = []
        for _ in range(5):
            began = time.perf_counter()
            self.run("status", "--json")
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000

    def time_warm_start(self):
        """Seconds from `gatepost up` on existing state to the answer of its first call."""
        self.stop()
        began = time.perf_counter()
        self.start()
        self.call_once()
        return time.perf_counter() - began

    def call_once(self):
        async def call():
            caller = Caller(self.target)
            try:
                await caller.echo("hello")
            finally:
                caller.close()

        asyncio.run(call())

    def store_calls(self, count):
        """Fills the history, and leaves the database as it would be once it had caught up with that."""
        self.call_once()
        with psycopg.connect(embedded_dsn(self._home.hub / "database", self._home.sockets), autocommit=True) as sql:
            sql.execute(_STORE_CALLS, [count])
            sql.execute("VACUUM ANALYZE")
            sql.execute("CHECKPOINT")
            if sql.execute("SELECT count(*) FROM calls").fetchone()[0] <= count:
                raise RuntimeError("The calls were not stored.")


@contextmanager
def gatepost(folder, python):
    deployment = Deployment(folder, python)
    try:
        deployment.start()
        deployment.set_up()
        yield deployment
    finally:
        deployment.stop()
