"""`up`, `hub` and `runner` as processes."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

from gatepost.daemon import lifecycle
from gatepost.protocol.requests.status import Status
from tests.support.agent import Agent
from tests.support.stack import is_gone, wait_until


def descendants(pid):
    return [child.pid for child in psutil.Process(pid).children(recursive=True)]


def test_up_serves_survives_kills_and_reuses_everything(machines):
    machine = machines()
    up = machine.start("up", "--demo", "my notes")
    first = up.ready
    assert first["call"]["state"] == "succeeded" and first["call"]["timeline"][0]["receipt"]
    agent = Agent(up.url, first["token"])
    assert "through Gatepost" in agent.call("files__read", path="hello.txt").text

    status = machine.cli("status")
    assert (status["runner"]["device"], status["runner"]["link"]) == ("local", "connected")
    assert [(plugin["name"], plugin["state"]) for plugin in status["plugins"]] == [("files", "ready")]
    assert all(word in machine.run("status").stdout for word in ("├ journal", "mailbox 0", "Sandbox"))
    assert machine.sql("SELECT name FROM devices") == [{"name": "local"}]
    report = machine.cli("doctor")
    assert report["ok"] and report["checks"][-1]["layer"] == "call local/files"
    assert machine.cli("up", "--port", "0", status=1)["code"] == "already_running"

    for name in ("hub", "runner"):
        os.kill(status[name]["pid"], signal.SIGKILL)
    for name in ("hub", "runner"):
        wait_until(lambda name=name: machine.ask(name, Status())["pid"] != status[name]["pid"])
    wait_until(lambda: agent.call("files__list").state == "succeeded")

    started = descendants(up.pid)
    up.kill()
    wait_until(lambda: all(map(is_gone, started)))

    (machine.folder / "my notes/hello.txt").write_text("mine")
    again = machine.start("up", "--demo", "my notes")  # On another port.
    assert again.ready["token"] == first["token"]
    assert again.ready["call"]["device_id"] == first["call"]["device_id"]
    assert Agent(again.url, first["token"]).call("files__read", path="hello.txt").text == "mine"
    started = descendants(again.pid)
    assert again.stop() == 0
    wait_until(lambda: all(map(is_gone, started)))
    assert machine.cli("status") == {"hub": None, "runner": None, "plugins": []}


def test_up_reports_a_taken_port_once(machines):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = machines().run("up", "--json", "--port", taken.getsockname()[1])
    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "already_running")
    assert done.stderr.count("is in use") == 1


def test_up_leaves_another_hubs_device_alone(stack, postgres):
    device = stack.device
    stack.runner.stop()
    trust = (device.home.device / "trust.json").read_bytes()
    refusal = device.cli("up", "--port", "0", "--database", postgres.new_database(), status=1)
    assert "another hub" in refusal["message"]
    assert (device.home.device / "trust.json").read_bytes() == trust


def test_a_daemon_tells_systemd_reloads_and_drains(machines, postgres):
    machine = machines(env={"GATEPOST_DATABASE": postgres.new_database(), "GATEPOST_LOG_FORMAT": "json"})
    path = machine.home.make_sockets_folder() / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(path))
        systemd.settimeout(60)
        hub = machine.start("hub", env={"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": "600000000"})
        assert [systemd.recv(64), systemd.recv(64)] == [b"READY=1", b"WATCHDOG=1"]
        assert str(hub.pid) in machine.cli("hub", "--port", "0", status=1)["message"]
        os.kill(hub.pid, signal.SIGHUP)
        wait_until(lambda: "reloaded" in hub.log)
        assert hub.stop(signal.SIGINT) == 0
        assert systemd.recv(64) == b"STOPPING=1"
    assert [json.loads(line)["event"] for line in hub.log.splitlines()][-2:] == ["reloaded", "draining"]


def test_a_drain_lets_calls_finish_until_a_second_signal(stack):
    stack.runner.stop()
    runner = stack.device.start("runner", env={"GATEPOST_DRAIN_SECONDS": "600"})
    stack.device.wait_connected()
    pid, agent = stack.add_fixture()["pid"], stack.agent()
    with ThreadPoolExecutor() as pool:
        ends, hangs = (pool.submit(agent.call, "fx__sleep", until=str(stack.files / name)) for name in ("go", "never"))
        wait_until(lambda: len(stack.ledger("sleep")) == 2)
        os.kill(runner.pid, signal.SIGTERM)
        wait_until(lambda: "draining" in runner.log)
        (stack.files / "go").touch()
        assert ends.result().state == "succeeded"
        assert runner.stop() == 0
        assert hangs.result().state == "uncertain"
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize(("stuck", "notices"), [([], 3), (["journal"], 0)])
async def test_the_watchdog_is_fed_only_while_no_actor_is_stuck(autojump_clock, monkeypatch, stuck, notices):
    class Daemon:
        class supervisor:
            @staticmethod
            def stuck():
                return stuck

    sent = []
    monkeypatch.setattr(lifecycle, "notify", sent.append)
    monkeypatch.setenv("WATCHDOG_USEC", "20000000")
    with trio.move_on_after(25):
        await lifecycle._Life().feed_watchdog(Daemon)
    assert sent == ["WATCHDOG=1"] * notices


def test_a_runner_needs_an_enrolment_and_trying_one_does_not_make_a_hub_a_device(machines, postgres):
    machine = machines(env={"GATEPOST_DATABASE": postgres.new_database()})
    machine.start("hub")
    assert machine.cli("runner", status=1)["code"] == "not_enrolled"
    assert machine.cli("doctor")["ok"]
