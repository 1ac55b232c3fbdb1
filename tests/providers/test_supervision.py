"""Starting, restarting and stopping providers."""

import os
import shlex
import shutil
import signal
import sys

import psutil
import pytest
import trio

from gatepost.protocol.errors import Code
from gatepost.protocol.requests.plugins import FromCommand, PluginLogs, RemovePlugin
from gatepost.protocol.states import Event
from tests.providers.bench import open_bench, refused, until
from tests.support import fixture_server
from tests.support.stack import is_gone


async def test_noise_on_either_stream_is_logged_and_skipped(bench):
    provider = await bench.add("--noise")
    assert await bench.text("echo", text="fine") == "fine"
    log = await bench.ask(PluginLogs("fx"))
    assert all(f"no MCP message: {noise}" in log for noise in ("Fixture server 1.2.3", "42", "\ufffd\ufffd"))
    assert (await bench.call("shout", text="0123456789", times=100_000)).outcome is Event.SUCCEEDED
    await until(lambda: provider.logbook.text().endswith("89\n"))
    assert 10_000 < len(provider.logbook.text()) < 200_000


@pytest.mark.parametrize("unknown", ["error", "silence", "exit"])
async def test_a_legacy_server_is_found_whatever_it_does_with_the_probe_and_is_not_probed_again(bench, unknown):
    provider = await bench.add("--unknown", unknown, "--page", "4")
    assert provider.record.era == "legacy" and len(provider.connection.tools) == len(fixture_server.TOOLS)
    assert await bench.text("count") == "1" and "exited" not in provider.logbook.text()


async def test_a_modern_server_that_starts_slowly_is_still_modern(bench):
    (hold := bench.files / "hold").touch()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: bench.add("--hold", hold, era="modern", ungrant=("hold",)))
        await trio.sleep(1.4)  # Past the wait for the probe's answer.
        hold.unlink()
    assert bench.plugins.named("fx").record.era == "modern" and await bench.text("count") == "1"


async def test_a_crash_is_uncertain_at_once_and_the_next_call_waits_for_the_restart(bench):
    hold = bench.files / "hold"
    provider = await bench.add("--hold", hold)
    before, answers = provider.connection, []
    hold.touch()
    reply = await bench.call("write", crash=True)
    assert (reply.outcome, reply.code) == (Event.INTERRUPTED, Code.UNCERTAIN)

    async def count():
        answers.append(await bench.text("count"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(count)
        await until(lambda: provider.connection.state == "starting")
        hold.unlink()
    assert answers == ["1"] and len(bench.ledger("write")) == 1
    assert provider.connection == before
    assert bench.supervisor.view().children[0].restarts == 1


async def test_a_call_that_finds_the_pipe_broken_goes_to_the_next_process(bench):
    provider = await bench.add()
    above = [parent.pid for parent in psutil.Process(provider.pid).parents()]
    ours = [provider.pid, *above[: above.index(os.getpid())]]
    os.kill(provider.pid, signal.SIGKILL)
    while not all(map(is_gone, ours)):  # With no checkpoint, so that the runner cannot notice first.
        os.sched_yield()
    assert await bench.text("count") == "1"


async def test_a_missing_and_a_hung_server_say_why_and_the_good_one_serves(tmp_path):
    async with open_bench(tmp_path) as bench:
        hold, script = bench.files / "hold", bench.files / "server"
        script.write_text(f"#!/bin/sh\nexec {shlex.join(bench.command())}\n")
        script.chmod(0o755)
        await bench.add(name="good")
        await bench.add("--hold", hold, name="hung")
        await bench.add(name="missing", source=FromCommand((str(script),)), sandbox=False)
    hold.touch()
    script.unlink()
    async with open_bench(tmp_path, handshake_seconds=2) as bench:
        assert [(c.name, c.state) for c in bench.plugins.catalogue() if c.tools] == [
            (name, "starting") for name in ("good", "hung", "missing")
        ]
        await bench.plugins.settled()
        assert await bench.text("count", "good") == "1"
        assert [c.blocker for c in bench.plugins.catalogue()] == [None, Code.HANDSHAKE_FAILED, Code.COMMAND_NOT_FOUND]
        assert "within 2 s" in bench.plugins.status()[1].problem.message
        with refused(Code.PROVIDER_UNAVAILABLE, "command_not_found"):
            await bench.call("count", "missing")
        assert str(tmp_path) not in repr(bench.plugins.catalogue())
        hold.unlink()
        await until(lambda: bench.plugins.named("hung").connection.state == "ready")


async def test_a_server_that_keeps_exiting_is_shown_as_failed(bench):
    provider = await bench.add()
    with trio.fail_after(30):
        while provider.connection.state != "failed":
            await provider.settled()
            changed = bench.plugins.changed.upcoming
            await bench.call("crash")
            await changed.wait()
    assert provider.connection.blocker is Code.PROVIDER_EXITED and len(bench.ledger()) == 6
    assert (await bench.set())["state"] == "ready"


async def test_the_owners_path_is_recorded_for_a_runner_that_lacks_it(tmp_path, monkeypatch):
    async with open_bench(tmp_path) as bench:
        (folder := bench.files / "bin").mkdir()
        (folder / "odd-python").symlink_to(os.path.realpath(sys.executable))
        shutil.copy(fixture_server.__file__, server := folder / "odd-server")
        server.write_text(f"#!/usr/bin/env odd-python\n{server.read_text()}")
        server.chmod(0o755)
        bench.shell = type(bench.shell)(bench.shell.cwd, f"bin:{os.defpath}")
        await bench.add(source=FromCommand(("odd-server",)))
    monkeypatch.setenv("PATH", os.defpath)
    async with open_bench(tmp_path) as bench:
        assert (await bench.report())["cwd"] == str(bench.files)


async def test_stopping_ends_every_process_and_refuses_calls(bench):
    provider = await bench.add()
    pid, replies, changed = provider.pid, [], bench.plugins.changed.upcoming

    async def write():
        replies.append(await bench.call("write", until="never"))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        await until(bench.ledger)
        await bench.plugins.stop()
    assert is_gone(pid) and changed.is_set() and replies[0].outcome is Event.INTERRUPTED
    assert [(status.state, status.pid) for status in bench.plugins.status()] == [("stopped", None)]
    with refused(Code.PROVIDER_UNAVAILABLE):
        await bench.call("count")


async def test_the_online_notice_follows_each_handshake_and_each_reconnect(bench):
    await bench.add("--note-online")
    await bench.call("count")
    assert not bench.ledger("(online)")
    for count, event in enumerate(["link", "crash", "link"], 1):
        bench.plugins.online() if event == "link" else await bench.call("crash")
        await until(lambda count=count: len(bench.ledger("(online)")) == count)


async def test_removing_leaves_no_process_secret_or_folder(bench):
    pid = (await bench.add(secrets={"KEY": "a-long-secret"})).pid
    assert len(bench.leftovers()) == 3
    await bench.ask(RemovePlugin("fx"))
    assert is_gone(pid) and bench.leftovers() == [] and bench.published[-1] == ()
