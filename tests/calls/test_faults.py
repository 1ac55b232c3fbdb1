"""Processes are killed and links fail in mid-call. Each call ends in a true state, and service comes back."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gatepost.protocol.requests.decisions import Reconcile
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.status import Status
from tests.support.owner import approve, reaches, show
from tests.support.relay import Relay
from tests.support.stack import wait_until

QUICK = {"GATEPOST_APPROVAL_WAIT": "0"}


def start_write(stack, agent, **arguments):
    """A write that has had its effect, and answers once the returned file exists."""
    go, before = stack.files / f"go{len(stack.ledger())}", len(stack.ledger("write"))
    call = agent.call("fx__write", until=str(go), **arguments).id
    approve(stack, call)
    wait_until(lambda: len(stack.ledger("write")) > before)
    return call, go


def serves(agent):
    return wait_until(
        lambda: (
            agent.rpc("tools/call", {"name": "fx__echo"}).body.get("result", {}).get("content")
            == [{"type": "text", "text": ""}]
        )
    )


def ended(stack, call):
    return wait_until(lambda: (state := show(stack, call)["state"]) not in ("in_flight", "uncertain") and state)


def test_killing_each_process_in_mid_call(make_stack):
    stack = make_stack(env=QUICK, embedded=True)
    stack.add_fixture()
    agent, [device] = stack.agent(), stack.ask(ListDevices())

    call, go = start_write(stack, agent)
    stack.hub.kill()
    go.touch()
    stack.hub.start()
    assert ended(stack, call) in ("succeeded", "reconciled_succeeded")
    serves(agent)

    call, go = start_write(stack, agent)
    [pid_file] = (stack.host.home.hub / "database").rglob("postmaster.pid")
    os.kill(int(pid_file.read_text().split()[0]), signal.SIGKILL)
    go.touch()
    assert ended(stack, call) in ("succeeded", "reconciled_succeeded")
    serves(agent)

    call, _ = start_write(stack, agent)
    os.kill(stack.device.ask("runner", Status())["plugins"][0]["pid"], signal.SIGKILL)
    reaches(stack, call, "uncertain")
    serves(agent)

    call, _ = start_write(stack, agent)
    stack.runner.kill()
    reaches(stack, call, "uncertain")
    stack.runner.start()
    serves(agent)
    wait_until(lambda: show(stack, call)["timeline"][-1]["evidence"] == "journal")
    assert show(stack, call)["state"] == "uncertain"

    assert len(stack.ledger("write")) == 4
    assert [(d["id"], d["generation"]) for d in stack.ask(ListDevices())] == [(device["id"], 1)]


def test_a_read_whose_runner_is_killed_is_uncertain_and_safe_to_retry(stack):
    stack.add_fixture()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(stack.agent().call, "fx__sleep", seconds=60)
        wait_until(stack.ledger)
        stack.runner.kill()
        assert (call.result().state, call.result().meta["retry"]) == ("uncertain", "safe")


@pytest.mark.parametrize("daemon", ["hub", "runner"])
def test_a_daemon_that_is_asked_to_stop_finishes_its_calls(make_stack, daemon):
    stack = make_stack()
    stack.add_fixture()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(stack.agent().call, "fx__sleep", seconds=0.7)
        wait_until(stack.ledger)
        assert getattr(stack, daemon).stop() == 0
        assert call.result().state == "succeeded"


def test_the_link_drops_after_a_write_ran_and_the_journal_overrules_the_owner(stack):
    stack.add_fixture()
    agent = stack.agent()
    with Relay(stack.url) as relay:
        relay.carry(stack.device)
        call, go = start_write(stack, agent, value=1)
        relay.refusing = True
        relay.cut()
        go.touch()
        repeat = agent.call("fx__write", until=str(go), value=1)
        assert (repeat.id, repeat.state) == (call, "uncertain")
        stack.ask(Reconcile(call, False))
        relay.refusing = False
        timeline = reaches(stack, call, "reconciled_succeeded")["timeline"]
        assert [fact["evidence"] for fact in timeline] == ["owner", "hub", "owner", "journal"]
        assert agent.call("fx__write", until=str(go), value=1)["structuredContent"] == {"wrote": 1}
    assert len(stack.ledger("write")) == 1


def test_a_link_that_goes_silent_is_noticed_and_a_lost_write_is_shown_never_to_have_run(make_stack):
    stack = make_stack(env=QUICK | {"GATEPOST_LEASE_SECONDS": "3"})
    stack.add_fixture()
    agent = stack.agent()
    with Relay(stack.url) as relay:
        relay.carry(stack.device)
        call, before = agent.call("fx__write").id, stack.runner.log.count("no link")
        relay.freeze()
        approve(stack, call)
        assert reaches(stack, call, "reconciled_failed")["code"] == "not_dispatched"
        serves(agent)
        assert (stack.ledger("write"), stack.runner.log.count("no link") - before) == ([], 1)


def test_a_late_reply_settles_only_its_own_call(stack):
    stack.add_fixture(flags=["--timeout", "1"])
    agent = stack.agent()
    late, go = start_write(stack, agent, value="late")
    reaches(stack, late, "uncertain")
    other = agent.call("fx__write", value="other").id
    approve(stack, other)
    assert reaches(stack, other, "succeeded")["result"]["structuredContent"] == {"wrote": "other"}
    go.touch()
    assert reaches(stack, late, "reconciled_succeeded")["result"]["structuredContent"] == {"wrote": "late"}
