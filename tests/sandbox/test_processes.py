import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from gatepost.daemon.runner.sandbox import Command, Grants
from gatepost.protocol.errors import Code, Refusal

# Ignores the end of its input and SIGTERM, and leaves one child in a session of its own with no parent.
STUBBORN = "trap '' TERM; (setsid sleep 600 &); sleep 600 & echo ready; wait"
RUNNER = """
import os, sys, trio
from pathlib import Path
from gatepost.daemon.home import Home
from gatepost.daemon.runner.sandbox import Grants, Sandbox, resolve_command

async def main(root, mechanism, sandboxed, script):
    command = resolve_command(["sh", "-c", script], "/", os.defpath)
    sandbox = Sandbox(Home(Path(root), "stable"), mechanism)
    async with sandbox.launch(command, Grants(sandboxed=sandboxed == "True"), folder=Path(root, "one")) as process:
        os.write(1, await process.stdout.receive_some())
        await trio.sleep_forever()

trio.run(main, *sys.argv[1:])
"""


def living(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.01)


async def whole_tree(ancestor):
    await until(lambda: [child.name() for child in ancestor.children(recursive=True)].count("sleep") == 2)
    return ancestor.children(recursive=True)


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_no_descendant_outlives_a_killed_runner(machine, sandboxed):
    argv = [sys.executable, "-c", RUNNER, machine.home.root, machine.mechanism, str(sandboxed), STUBBORN]
    runner = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE, start_new_session=True)
    try:
        assert await runner.stdout.receive_some() == b"ready\n"
        tree = await whole_tree(psutil.Process(runner.pid))
    finally:
        os.killpg(runner.pid, signal.SIGKILL)
        await runner.wait()
        await runner.stdout.aclose()
    await until(lambda: not living(tree))


async def test_no_descendant_outlives_a_cancelled_block(machine):
    with trio.CancelScope() as scope:
        async with machine.launch(["sh", "-c", STUBBORN]) as process:
            tree = await whole_tree(psutil.Process(process.pid).parent())
            scope.cancel()
            await trio.sleep_forever()
    assert not living(tree)


async def test_the_pid_is_the_providers_own_and_its_death_ends_the_tree(machine):
    async with machine.launch(["sh", "-c", STUBBORN]) as process:
        tree = await whole_tree(psutil.Process(process.pid).parent())
        assert psutil.Process(process.pid).cmdline()[1:] == ["-c", STUBBORN]
        os.kill(process.pid, signal.SIGKILL)
        assert await process.wait() == 128 + signal.SIGKILL
        assert not living(tree)


@pytest.mark.parametrize("script", ["echo; cat; touch left", "trap 'touch left; exit' TERM; echo; sleep 600 & wait"])
async def test_a_provider_may_leave_in_good_order(machine, script):
    async with machine.launch(["sh", "-c", script]) as process:
        await process.stdout.receive_some()
    assert (machine.folder / "data/left").exists()


async def test_a_provider_outlives_the_thread_that_started_it(machine, monkeypatch):
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    monkeypatch.setattr("trio._core._thread_cache.THREAD_CACHE._idle_workers", {})
    before = {thread.id for thread in psutil.Process().threads()}
    async with machine.launch(["cat"]) as process:
        await until(lambda: {thread.id for thread in psutil.Process().threads()} <= before)
        await process.stdin.send_all(b"still here")
        assert await process.stdout.receive_some() == b"still here"


async def test_secrets_reach_the_provider_and_no_launcher(machine):
    secrets = {"TOKEN": "canary é\n'$x", "LD_DEBUG": "canary"}
    async with machine.launch(["cat"], env=secrets) as process:
        provider = psutil.Process(process.pid)
        await process.stdin.send_all(b"up")
        while not (await process.stdout.receive_some()).endswith(b"up"):
            pass
        assert secrets.items() <= provider.environ().items()
        launchers = provider.parents()[: provider.parents().index(psutil.Process())]
        assert launchers
        assert "canary" not in str([each.cmdline() for each in (provider, *launchers)])


async def test_the_environment_is_minimal_but_has_the_proxy_and_a_readable_private_ca(machine, monkeypatch):
    authority = machine.user / "ca.pem"
    authority.write_text("certificate\n")
    for name, value in {"SSL_CERT_FILE": authority, "https_proxy": "http://127.0.0.1:9", "CANARY": "x"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
    lines = (await machine.output(["sh", "-c", 'cat "$NODE_EXTRA_CA_CERTS"; env'])).splitlines()
    assert {"certificate", "https_proxy=http://127.0.0.1:9", f"HOME={machine.folder}/data"} <= set(lines)
    assert "CANARY=x" not in lines


async def test_a_provider_gets_the_passed_descriptors_alone_and_default_signals(machine):
    reading, writing = os.pipe()
    os.write(writing, b"once")
    os.close(writing)
    code = (
        f"import os; print(os.read({reading}, 9), [n for n in range(3, 999) if os.path.exists(f'/proc/self/fd/{{n}}')])"
    )
    try:
        output = await machine.output([sys.executable, "-IS", "-c", code], pass_fds=(reading,))
    finally:
        os.close(reading)
    assert output == f"b'once' [{reading}]\n"
    assert await machine.output(["sh", "-c", "(yes; echo $? >status) | true; cat status"]) == "141\n"


async def test_a_launch_that_cannot_work_says_why(machine):
    for command, options, code in [
        (Command("/usr/bin/no-such-program"), {}, Code.COMMAND_NOT_FOUND),
        (Command("/bin/cat"), {"cwd": machine.user / "gone"}, Code.COMMAND_NOT_FOUND),
        (Command("/bin/cat"), {"env": {"A": "\0"}}, Code.SETTING_INVALID),
    ]:
        with pytest.raises(Refusal) as caught:
            async with machine.sandbox.launch(command, Grants(), folder=machine.folder, **options):
                pass
        assert caught.value.code == code


async def test_an_ordinary_user_is_confined_too(machine):
    script = f"echo $(id -u; touch mine && echo wrote; cat {machine.key} {machine.diary})"
    become = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
    argv = [*become, sys.executable, "-c", RUNNER, machine.home.root, machine.mechanism, "True", script]
    runner = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
    try:
        assert await runner.stdout.receive_some() == b"%d wrote\n" % (os.getuid() or 1000)
    finally:
        runner.kill()
        await runner.wait()
        await runner.stdout.aclose()
