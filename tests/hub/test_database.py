import enum
import itertools
import os
import signal
from datetime import UTC, datetime

import msgspec
import psycopg
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import make_conninfo

from gatepost.daemon.hub.database import DatabaseLost, Query, load_queries, migrate, open_database
from gatepost.protocol.errors import Code, Refusal


def q(sql):
    return Query("test", sql)


INSERT, COUNT, PID = q("INSERT INTO t VALUES (%(id)s)"), q("SELECT count(*) FROM t"), q("SELECT pg_backend_pid()")


class Colour(enum.StrEnum):
    RED = "red"


@pytest.fixture(scope="module")
def shared(postgres):
    return postgres.new_database()


@pytest.fixture
def admin(shared):
    with psycopg.connect(shared, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE t (id int PRIMARY KEY)")
        yield connection


@pytest.fixture
async def db(shared, admin):
    async with open_database(shared, size=2) as database:
        yield database


def terminate(admin, pid):
    assert admin.execute("SELECT pg_terminate_backend(%s, 20000)", [pid]).fetchone() == (True,)


def test_queries_load_by_name(tmp_path):
    (tmp_path / "calls.sql").write_text("-- name: a\nSELECT %(x)s, %(y)s, %(x)s, '5%%';\n\n-- name: b\nSELECT 1")
    queries = load_queries(str(tmp_path / "calls.py"))
    assert (queries.a.sql, queries.a.parameters) == (b"SELECT $1, $2, $1, '5%';", ("x", "y"))
    with pytest.raises(AttributeError, match=r"calls\.sql has no query named c"):
        _ = queries.c
    (tmp_path / "calls.sql").write_text("-- name: a\nSELECT 1;\n-- name: a\nSELECT 2")
    with pytest.raises(ValueError, match="two queries named a"):
        load_queries(str(tmp_path / "calls.py"))


async def test_values_come_back_as_they_went(db):
    moment = datetime(2030, 1, 2, 3, 4, 5, 6, UTC)
    for kind, sent, received in [
        ("text", "'; 你好 \\", "'; 你好 \\"),
        ("text", Colour.RED, "red"),
        ("text", None, None),
        ("text", "", ""),
        ("bigint", 9007199254740993, 9007199254740993),
        ("float8", 0.1, 0.1),
        ("numeric", 2.5, 2.5),
        ("bool", False, False),
        ("bytea", b"\0\xff\\x", b"\0\xff\\x"),
        ("bytea", b"", b""),
        ("bytea[]", [b"\0", b""], [b"\0", b""]),
        ("timestamptz", moment, moment),
        ("int[]", (1, None), [1, None]),
        ("text[]", [], []),
        ("jsonb", '{"a": [1]}', {"a": [1]}),
        ("jsonb", b'{"a": 9007199254740993}', {"a": 9007199254740993}),
    ]:
        assert await db.row(q(f"SELECT %(x)s::{kind}"), x=sent) == (received,), kind


def test_any_text_survives_in_an_array(shared):
    @settings(max_examples=10, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.text('"\\{}, \nNULé') | st.just("NULL"), min_size=20))
    def check(texts):
        async def echo():
            async with open_database(shared) as db:
                return await db.row(q("SELECT %(x)s::text[]"), x=texts)

        assert trio.run(echo) == (texts,)

    check()


async def test_a_large_value_is_intact_and_its_buffers_are_freed(db):
    before, data = await db.row(PID), os.urandom(8 << 20)
    assert await db.row(q("SELECT %(x)s::bytea"), x=data) == (data,)
    assert await db.row(PID) != before


async def test_text_that_postgres_cannot_hold_is_refused(db):
    for kind, value in [("text", "a\0b"), ("text[]", ["\0"]), ("text", "\ud800"), ("jsonb", b'"\\u0000"')]:
        with pytest.raises(Refusal) as raised:
            await db.row(q(f"SELECT %(x)s::{kind}"), x=value)
        assert raised.value.code is Code.INVALID_REQUEST


async def test_rows_become_structs(db):
    class Row(msgspec.Struct):
        colour: Colour
        tags: tuple[str, ...]

    await db.run(q("CREATE TYPE colour AS ENUM ('red')"))
    query = q("SELECT ARRAY['a'] AS tags, 'red'::colour AS colour WHERE %(kind)s")
    assert await db.all(Row, query, kind=True) == [Row(Colour.RED, ("a",))]
    assert await db.one(Row, query, kind=False) is None


async def test_a_transaction_commits_whole_or_not_at_all(db):
    async with db.transaction() as tx:
        assert await tx.run(INSERT, id=1) == 1
        assert await db.row(COUNT) == (0,)
    with pytest.raises(RuntimeError, match="had ended"):
        await tx.run(INSERT, id=9)
    with pytest.raises(psycopg.errors.UniqueViolation):
        async with db.transaction() as tx:
            await tx.run(INSERT, id=2)
            await tx.run(INSERT, id=1)
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        async with db.transaction() as tx:
            await tx.run(INSERT, id=3)
            with pytest.raises(psycopg.errors.UniqueViolation):
                await tx.run(INSERT, id=1)
    with trio.CancelScope() as scope:
        async with db.transaction() as tx:
            await tx.run(INSERT, id=4)
            scope.cancel()
    assert await db.rows(q("SELECT id FROM t")) == [(1,)]


async def test_a_commit_that_fails_after_returning_rows_raises(db):
    await db.run(q("CREATE TABLE child (id int REFERENCES t DEFERRABLE INITIALLY DEFERRED)"))
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        await db.row(q("INSERT INTO child VALUES (1) RETURNING id"))


async def test_a_connection_that_died_in_the_pool_is_replaced_silently(db, admin):
    terminate(admin, *await db.row(PID))
    assert await db.run(INSERT, id=1) == 1


async def test_a_lost_statement_may_have_committed_only_outside_a_transaction(db):
    dying = q("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(20)")
    with pytest.raises(DatabaseLost) as alone:
        await db.run(dying)
    with pytest.raises(DatabaseLost) as inside:
        async with db.transaction() as tx:
            await tx.run(dying)
    assert (alone.value.maybe_committed, inside.value.maybe_committed) == (True, False)


async def test_a_lost_commit_may_have_committed(db, admin):
    with pytest.raises(DatabaseLost) as raised:
        async with db.transaction() as tx:
            terminate(admin, *await tx.row(PID))
    assert raised.value.maybe_committed


async def test_a_deadlock_committed_nothing(db):
    with pytest.raises(DatabaseLost) as raised:
        await db.run(q("DO $$ BEGIN RAISE deadlock_detected; END $$"))
    assert not raised.value.maybe_committed


async def test_a_server_that_hangs_meets_the_deadline(shared):
    async with open_database(shared, statement_seconds=1) as db:
        (pid,) = await db.row(PID)
        os.kill(pid, signal.SIGSTOP)
        try:
            with pytest.raises(DatabaseLost, match="within 1 s"):
                await db.row(PID)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert await db.row(PID) != (pid,)


async def test_a_full_pool_refuses_and_a_cancelled_statement_frees_its_place(shared):
    async with open_database(shared, size=1, wait_seconds=0.05) as db:
        async with db.transaction():
            with pytest.raises(DatabaseLost, match="came free"):
                await db.row(PID)
        with trio.move_on_after(0.05):
            await db.row(q("SELECT pg_sleep(1)"))
        assert await db.row(q("SELECT 7")) == (7,)


async def test_a_cancellation_at_any_step_leaves_the_pool_sound(db):
    class CancelAt(trio.abc.Instrument):
        def __init__(self, steps):
            self.steps, self.scope, self.task = steps, trio.CancelScope(), trio.lowlevel.current_task()

        def before_task_step(self, task):
            self.steps -= task is self.task
            if self.steps == 0:
                self.scope.cancel()

    for steps in itertools.count(1):
        await db.row(PID)
        trio.lowlevel.add_instrument(cancel := CancelAt(steps))
        with cancel.scope:
            await db.row(q(f"SELECT -{steps}"))
            async with db.transaction() as tx:
                await tx.run(q(f"INSERT INTO t VALUES ({steps})"))
        trio.lowlevel.remove_instrument(cancel)
        assert await db.row(q(f"SELECT {steps}, pg_current_xact_id_if_assigned()::text")) == (steps, None)
        if not cancel.scope.cancelled_caught:
            break
    assert steps > 5


async def test_a_batch_stops_scanning_a_table_that_has_grown(db):
    await db.run(q("ALTER TABLE t SET (autovacuum_enabled = off)"))
    await db.run(q("VACUUM ANALYZE t"))
    batch = q("UPDATE t SET id = t.id FROM jsonb_to_recordset(%(rows)s) AS r(id int) WHERE t.id = r.id")
    read = q("SELECT sum(pg_stat_get_xact_tuples_returned(name)) FROM unnest('{t,t_pkey}'::regclass[]) AS name")

    async def rows_read_by_a_batch():
        async with db.transaction() as tx:
            (before,) = await tx.row(read)
            await tx.run(batch, rows='[{"id": 9000}]')
            return (await tx.row(read))[0] - before

    for _ in range(8):  # Enough for PostgreSQL to settle on one plan.
        await rows_read_by_a_batch()
    await db.run(q("INSERT INTO t SELECT generate_series(1, 10000)"))
    with trio.fail_after(10):
        while await rows_read_by_a_batch() > 10:
            await trio.sleep(0.1)


async def test_a_listener_hears_notices_and_its_own_loss(db, admin):
    async with db.listen("One", "two") as notices:
        await db.run(q("SELECT pg_notify('One', 'é'), pg_notify('two', '')"))
        assert [await anext(notices), await anext(notices)] == [("One", "é"), ("two", "")]
        terminate(admin, *admin.execute("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN \"One%'").fetchone())
        with pytest.raises(DatabaseLost):
            await anext(notices)


async def test_no_error_shows_the_password(shared):
    for dsn in [
        make_conninfo(shared, password="hunter2"),
        "password=x hunter2",
        "postgresql://me:%zzhunter2@127.0.0.1/x",
        "postgresql://me:a@hunter2@127.0.0.1/x",
        "postgresql://me:hunter2/a/b@127.0.0.1/x",
        "postgresql://me:a@b:hunter2@127.0.0.1/x",
    ]:
        with pytest.raises(Refusal) as raised:
            await migrate(dsn)
        assert "hunter2" not in str(raised.value)
        assert raised.value.__context__ is None


async def test_pods_that_start_together_migrate_once(db, shared, tmp_path):
    (tmp_path / "002_more.sql").write_text("INSERT INTO made VALUES ('100%');")
    (tmp_path / "001_first.sql").write_text("CREATE TABLE made (x text); SELECT pg_sleep(0.1);")
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(migrate, shared, tmp_path)
    (tmp_path / "003_bad.sql").write_text("INSERT INTO made VALUES ('half'); SELECT 1 / 0;")
    with pytest.raises(psycopg.errors.DivisionByZero):
        await migrate(shared, tmp_path)
    assert await db.rows(q("SELECT x FROM made")) == [("100%",)]
    (tmp_path / "002_more.sql").unlink()
    with pytest.raises(Refusal, match="lacks: 002_more"):
        await migrate(shared, tmp_path)
