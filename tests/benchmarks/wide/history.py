"""What grows with use: the journal, the hub's stored calls, and the commands that read them.

A history is made of copies of one real call, written by SQL.
"""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import trio

from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.retention import prune
from gatepost.daemon.runner.journal.store import Changes, SqliteStore
from tests.support.stack import wait_until

from .callers import McpCaller, prose, stamp_of, write
from .rig import KIB, Line, Timing, allow_writes, expect, measure, measure_once

# Ids start with the time, so these sort before every real one.
_COPY_CALL = """
INSERT INTO calls
SELECT copy.* FROM calls, generate_series(%s::integer, %s::integer) AS n, jsonb_populate_record(
    calls, jsonb_build_object('id', lpad(n::text, 24, '0'), 'fingerprint', md5(n::text))) AS copy
WHERE calls.id = %s
"""
_COPY_BODY = """
INSERT INTO bodies SELECT id, intent, body, result FROM calls, bodies WHERE call = %s AND id <> call
ON CONFLICT DO NOTHING
"""
_COPY_ENTRY = """
WITH RECURSIVE numbers(n) AS (SELECT ? UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
INSERT INTO calls
SELECT printf('%024d', n), link, write, phase, subject, report, acknowledged FROM numbers, calls WHERE call = ?
"""


def journal(rig):
    """From starting a runner that was killed during writes, until the hub has a receipt for each and a read answers."""
    stack = rig.stack()
    allow_writes(stack)
    client, pool = rig.client(stack), rig.enter(ThreadPoolExecutor(1))
    read, copied = McpCaller(stack.url, stack.token()).upload("abc"), 0

    def recover():
        stack.runner.start()
        unreported = "SELECT id FROM calls WHERE write AND link IS NOT NULL AND reported IS NULL LIMIT 1"
        wait_until(lambda: not stack.sql(unreported), 600)
        stack.device.wait_connected()
        read()

    def copy(call, count):
        nonlocal copied
        folder = stack.device.home.device / "journal"
        with closing(sqlite3.connect(folder / "journal.sqlite")) as database, database:
            database.execute(_COPY_ENTRY, (copied + 1, copied + count, call.id))
            expect(database.total_changes, count)
        with closing(SqliteStore(folder)) as store:  # It folds old receipts now, as it would have while they came.
            store.commit(Changes(link=store.entry(f"{copied + count:024}").link))
        copied += count

    for settled, cut_short in (1000, 1), (100_000, 1), (100_000, 10_000):
        stamp_of((done := write(client)).text)
        hanging = pool.submit(client.call, "bench__hang", {"n": copied})
        wait_until(lambda: stack.sql("SELECT id FROM calls WHERE state = 'in_flight' AND tool = 'bench__hang'"))
        stamp_of(write(client).text)  # Its flushes cover the hanging write's.
        stack.runner.kill()
        expect((cut := hanging.result()).state, "uncertain")
        if settled > copied:
            copy(done, settled - copied)
        if cut_short > 1:
            stack.sql(_COPY_CALL, copied + 1, copied + cut_short - 1, cut.id)
            copy(cut, cut_short - 1)
        yield Line(
            "Journal recovery", f"{settled:,} writes settled, {cut_short:,} cut short", measure_once(recover, stack)
        )


def pruning(rig):
    """One pass of the hub's own `prune`, run from this process, over writes whose arguments are 1 KiB."""
    stack = rig.stack()
    allow_writes(stack)
    client, value, copied = rig.client(stack), prose(KIB), 0

    async def prune_all():
        async with open_database(stack.host.env["GATEPOST_DATABASE"]) as db:
            began = time.perf_counter()
            await prune(db, datetime.now(UTC))
            return time.perf_counter() - began

    for count in 10_000, 100_000:
        stamp_of((call := write(client, value)).text, value)
        stack.sql(_COPY_CALL, copied + 1, count, call.id)
        stack.sql(_COPY_BODY, call.id)
        stack.sql("ANALYZE")
        copied = count
        expect(stack.sql("SELECT count(*) >= %s AS stored FROM bodies", count), [{"stored": True}])
        seconds = trio.run(prune_all)
        expect(stack.sql("SELECT count(*) FROM bodies"), [{"count": 0}])
        yield Line("Pruning", f"{count:,} writes", Timing(seconds))


def cli(rig):
    """The whole process, with `--json`, on the device, so that an owner's command crosses the link."""
    stack = rig.stack()
    call, device, copied = rig.client(stack).call("bench__length", {"value": "abc"}), stack.device, 0
    commands = {
        "status": lambda: expect(device.cli("status")["runner"]["link"], "connected"),
        "calls": lambda: expect(device.cli("calls")[0]["id"], call.id),
    }
    for count in 100, 100_000:
        stack.sql(_COPY_CALL, copied + 1, count, call.id)
        stack.sql("ANALYZE")
        copied = count
        for name, command in commands.items():
            yield Line(f"`gatepost {name}`", f"{count:,} calls stored", measure(command, stack))
