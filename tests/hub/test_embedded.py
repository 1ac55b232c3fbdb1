import os
import pwd
import signal
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import psycopg
import pytest
import trio
from psycopg.conninfo import make_conninfo

from gatepost.daemon.hub.database import DatabaseLost, Query, open_database, programs
from gatepost.daemon.hub.database.embedded import embedded_dsn, serve_embedded
from gatepost.protocol.errors import Code, Refusal

HUB = """
import sys, trio
from pathlib import Path
from gatepost.daemon.hub.database.embedded import serve_embedded
async def main():
    async with trio.open_nursery() as nursery:
        print(await nursery.start(serve_embedded, Path(sys.argv[1]), Path(sys.argv[2])), flush=True)
trio.run(main)
"""


@pytest.fixture(scope="module")
def places():
    """A long path with awkward names under a 0700 parent, where a crash has left half a data folder."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        folder = Path(parent, "it's 长 $x" + "g" * 120)
        (folder / "data.draft/base").mkdir(parents=True)
        yield folder, Path(parent, "a 'b\"")
        assert os.stat(parent).st_mode & 0o777 == 0o700


@asynccontextmanager
async def serving(places):
    async with trio.open_nursery() as nursery:
        async with open_database(await nursery.start(serve_embedded, *places)) as db:
            yield db
        nursery.cancel_scope.cancel()


def postmaster(places):
    return psutil.Process(int((places[0] / "data/postmaster.pid").read_text().split()[0]))


async def ended(processes):
    with trio.fail_after(30):
        for process in processes:
            try:
                while process.status() != psutil.STATUS_ZOMBIE:
                    await trio.sleep(0.01)
            except psutil.NoSuchProcess:
                pass


async def ask(db, sql):
    return await db.row(Query("test", sql))


async def test_it_wants_its_password_has_no_port_and_stops_cleanly(places):
    async with serving(places) as db:
        assert db.dsn == embedded_dsn(*places)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(make_conninfo(db.dsn, password="wrong"))
        with pytest.raises(Refusal) as second:
            await serve_embedded(*places)
        assert second.value.code is Code.ALREADY_RUNNING
        assert await ask(db, "SHOW listen_addresses") == ("",)
        family = [postmaster(places), *postmaster(places).children()]
    await ended(family)
    assert not (places[0] / "data/postmaster.pid").exists()


async def test_it_returns_after_kill_9_with_a_backend_lingering(places):
    async with serving(places) as db:
        await ask(db, "CREATE TABLE kept AS SELECT 7")
        straggler = psutil.Process(*await ask(db, "SELECT pg_backend_pid()"))
        with psycopg.connect(db.dsn) as other:
            lingering = psutil.Process(other.info.backend_pid)
            lingering.suspend()
            postmaster(places).kill()
            await ended([straggler, lingering])
            other.close()
        with trio.fail_after(30):
            while True:
                try:
                    assert await ask(db, "TABLE kept") == (7,)
                    break
                except DatabaseLost:
                    await trio.sleep(0.02)


async def test_a_killed_hub_leaves_no_orphan_and_a_stale_pid_stops_nothing(places):
    hub = await trio.lowlevel.open_process([sys.executable, "-c", HUB, *places], stdout=subprocess.PIPE)
    try:
        assert b"password" in await hub.stdout.receive_some()
        family = psutil.Process(hub.pid).children(recursive=True)
    finally:
        hub.send_signal(signal.SIGKILL)
        await hub.wait()
    assert len(family) > 2
    await ended(family)
    (places[0] / "data/postmaster.pid").write_text(f"{os.getppid()}\nready\n")
    async with serving(places) as db:
        assert await ask(db, "SELECT 1") == (1,)


async def test_it_runs_where_user_namespaces_are_forbidden_and_again_where_they_are_not(tmp_path, places, monkeypatch):
    places = tmp_path / "database", places[1]
    with monkeypatch.context() as patch:
        patch.setattr(programs, "_UNSHARE", "false")
        async with serving(places) as db:
            await ask(db, "CREATE TABLE kept AS SELECT 7")
            assert postmaster(places).uids().effective != 0
    async with serving(places) as db:
        assert await ask(db, "TABLE kept") == (7,)


def test_root_lends_postgres_only_a_uid_that_has_a_name(monkeypatch):
    accounts = {"nobody": pwd.struct_passwd(("nobody", "x", 4321, 4321, "", "/", ""))}
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(pwd, "getpwnam", accounts.__getitem__)
    monkeypatch.setattr(programs, "_UNSHARE", "true")
    if sys.platform == "linux":
        assert "--map-user=4321" in programs.find_account().prefix
    accounts.clear()
    with pytest.raises(Refusal, match="refuses to run as root"):
        programs.find_account()


async def test_data_that_cannot_be_opened_is_named(tmp_path, places):
    (tmp_path / "data").mkdir()
    with pytest.raises(Refusal, match=r"did not start: .*postgresql\.conf"):
        await serve_embedded(tmp_path, places[1])
    (tmp_path / "data/PG_VERSION").write_text("11\n")
    with pytest.raises(Refusal, match="made by PostgreSQL 11, and this machine has"):
        await serve_embedded(tmp_path, places[1])
