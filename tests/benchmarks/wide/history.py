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

    for settled, cut_short in (1000, 1), (100_000, 1), (0, 10_000):
        stamp_of((done := write(client)).text)
        hanging = pool.submit(client.call, "bench__hang", {"n": copied})
        wait_until(lambda: stack.sql("SELECT id FROM calls WHERE state = 'in_flight' AND tool = 'bench__hang'"))
        stamp_of(write(client).text)  # Its flushes cover the hanging write's.
        stack.runner.kill()
        expect((cut := hanging.result()).state, "uncertain")
        original, count = (done, settled) if settled else (cut, cut_short - 1)
        with closing(sqlite3.connect(stack.device.home.device / "journal/journal.sqlite")) as store, store:
            store.execute("DELETE FROM calls WHERE call LIKE '0000%'")
            store.execute(_COPY_ENTRY, (copied + 1, copied + count, original.id))
            expect(store.execute("SELECT count(*) FROM calls WHERE call LIKE '0000%'").fetchone(), (count,))
        if not settled:
            stack.sql(_COPY_CALL, copied + 1, copied + count, cut.id)
        copied += count
        name = f"{settled:,} settled writes and 1 cut short" if settled else f"{cut_short:,} writes, all cut short"
        yield Line("Journal recovery", name, measure_once(recover))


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
            yield Line(f"`gatepost {name}`", f"{count:,} calls stored", measure(command))
