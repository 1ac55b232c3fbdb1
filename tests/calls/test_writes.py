"""Intents, approvals, and the table of repeats."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gatepost.capabilities.tokens import Tools, narrow
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ListApprovals, Reconcile, ShowProposal
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.tokens import RevokeToken
from tests.support.agent import Agent
from tests.support.owner import approve, reaches, show
from tests.support.stack import wait_until


@pytest.fixture(scope="module")
def shared(module_stack):
    module_stack.add_fixture()
    return module_stack


def effects(stack, value):
    return sum(entry["arguments"].get("value") == value for entry in stack.ledger("write"))


def run(stack, agent, state="succeeded", **arguments):
    """Asks for a write and approves it, and leaves its result uncollected."""
    call = agent.call("fx__write", **arguments).id
    approve(stack, call)
    reaches(stack, call, state)
    return call


def test_promise_5_no_external_write_without_a_yes_to_those_arguments(shared):
    agent, number = shared.agent("careful"), 9007199254740993
    waiting, other = agent.call("fx__write", value=number), agent.call("fx__write", value=number + 1)
    assert (waiting.state, waiting.meta["retry"], waiting["isError"]) == ("awaiting_approval", "wait", True)
    assert "gatepost" not in waiting.text and "approve" not in waiting.text
    for seconds in None, 60:
        with pytest.raises(Refusal):
            shared.ask(SetPermission("fx__write", "allow", seconds))
    proposal = shared.ask(ShowProposal(waiting.id))
    assert (proposal["arguments"], proposal["agent"], proposal["device"]) == ({"value": number}, "careful", "laptop")
    with pytest.raises(Refusal, match="digest"):
        shared.ask(Approve(other.id, proposal["digest"]))
    assert effects(shared, number) == 0

    shared.ask(Approve(waiting.id, proposal["digest"]))
    done = agent.call("fx__write", value=number)
    assert (done.id, done["structuredContent"]) == (waiting.id, {"wrote": number})
    assert (effects(shared, number), effects(shared, number + 1)) == (1, 0)
    assert [(f["event"], f["author"]) for f in show(shared, done.id)["timeline"]] == [
        ("approved", shared.owner),
        ("succeeded", None),
    ]
    with pytest.raises(Refusal, match="not waiting"):
        shared.ask(Approve(waiting.id, proposal["digest"]))


def test_a_stored_allow_does_not_cover_an_external_write(stack):
    stack.add_fixture(flags=["--no-network"])
    agent = stack.agent()
    stack.ask(SetPermission("fx__write", "allow", 60))
    assert [agent.call("fx__write", value=1).state for _ in range(2)] == ["succeeded"] * 2
    stack.device.cli("plugin", "set", "fx", "--network", "--yes")
    assert agent.call("fx__write", value=1).state == "awaiting_approval"
    assert effects(stack, 1) == 2


def test_identical_calls_that_arrive_together_make_one_intent_and_one_effect(shared):
    agent = shared.agent()
    with ThreadPoolExecutor(12) as pool:
        [call] = set(pool.map(lambda _: agent.call("fx__write", value="crowd").id, range(12)))
        digest = shared.ask(ShowProposal(call))["digest"]
        decisions = [pool.submit(shared.ask, Approve(call, digest)) for _ in range(6)]
        assert sum(decision.exception() is None for decision in decisions) == 1
    reaches(shared, call, "succeeded")
    assert effects(shared, "crowd") == 1


def test_a_repeat_collects_the_result_once_and_is_then_a_new_intent(shared):
    agent = shared.agent()
    call = run(shared, agent, value="twice")
    collected = agent.call("fx__write", value="twice")
    assert (collected.id, collected.state) == (call, "succeeded")
    assert "which ended at" in collected["content"][-1]["text"]
    again = agent.call("fx__write", value="twice")
    assert (again.state, shared.ask(ShowProposal(again.id))["intent"]["repeat_of"]) == ("awaiting_approval", call)


def test_an_uncollected_result_does_not_stand_for_a_write_after_another_has_run(shared):
    agent = shared.agent()
    first = run(shared, agent, value="x=1")
    run(shared, agent, value="x=2")
    again = agent.call("fx__write", value="x=1")
    assert (again.id != first, again.state) == (True, "awaiting_approval")


def test_an_uncertain_write_blocks_its_repeats_until_it_is_reconciled(shared):
    agent, arguments = shared.agent(), {"value": "doubt", "crash": True}
    call = run(shared, agent, "uncertain", **arguments)
    for _ in range(2):
        repeat = agent.call("fx__write", arguments)
        assert (repeat.id, repeat.state, repeat.meta["retry"]) == (call, "uncertain", "never")
    shared.ask(Reconcile(call, True, "I looked"))
    with pytest.raises(Refusal, match="not in doubt"):
        shared.ask(Reconcile(call, False))
    assert agent.call("fx__write", arguments).state == "reconciled_succeeded"
    assert agent.call("fx__write", arguments).state == "awaiting_approval"
    assert effects(shared, "doubt") == 1


@pytest.mark.parametrize(
    ("said", "state", "retry"), [("not_started", "failed", "safe"), ("unknown", "uncertain", "never")]
)
def test_a_provider_reports_its_own_execution_state(shared, said, state, retry):
    agent = shared.agent()
    call = agent.call("fx__write", {"state": said}).id
    approve(shared, call)
    result = agent.call("fx__write", {"state": said})
    assert (result.state, result.meta["retry"]) == (state, retry)


def test_an_explicit_key_names_one_call(shared):
    agent = shared.agent()
    call = agent.call("fx__write", value="keyed", key="k1").id
    assert agent.call("fx__write", value="keyed", key="k2").id != call
    assert agent.call("fx__write", value="other", key="k1").code == "key_reused"
    approve(shared, call)
    assert {(r.id, r.state) for r in (agent.call("fx__write", value="keyed", key="k1") for _ in range(3))} == {
        (call, "succeeded")
    }
    assert effects(shared, "keyed") == 1
    assert shared.agent().call("fx__write", value="keyed", key="k1").id != call


def test_a_denial_keeps_its_key_and_a_fenced_call_frees_it(shared):
    agent = shared.agent()
    denied, fenced = (agent.call("fx__write", value=key, key=key).id for key in ("no", "drift"))
    shared.ask(Deny(denied))
    shared.ask(SetPermission("fx__count", "deny"))
    with pytest.raises(Refusal, match="fenced"):
        approve(shared, fenced)
    assert [agent.call("fx__write", value="no", key="no").code for _ in range(2)] == ["denied"] * 2
    again = agent.call("fx__write", value="drift", key="drift")
    assert (again.id != fenced, again.state) == (True, "awaiting_approval")
    assert effects(shared, "no") == effects(shared, "drift") == 0


def test_promise_8_a_narrowed_token_joins_its_parents_write_but_cannot_read_it(shared):
    parent = shared.agent()
    child = Agent(shared.url, narrow(parent.token, (Tools(("fx__write",)),), b"c" * 32))
    call = run(shared, parent, value="parent's")
    seen = child.call("fx__write", value="parent's")
    assert (seen.id, seen.state, "wrote" in str(seen)) == (call, "succeeded", False)
    assert parent.call("fx__write", value="parent's")["structuredContent"] == {"wrote": "parent's"}
    assert child.call("fx__echo").code == "not_permitted"

    run(shared, child, value="child's")
    assert parent.call("fx__write", value="child's")["structuredContent"] == {"wrote": "child's"}


def test_a_revoked_token_loses_its_waiting_writes_and_its_stored_results(shared):
    agent = shared.agent("doomed")
    run(shared, agent, value="stored")
    waiting = agent.call("fx__write", value="waiting").id
    shared.ask(RevokeToken("doomed"))
    assert show(shared, waiting)["code"] == "fenced"
    assert agent.rpc("tools/call", {"name": "fx__write", "arguments": {"value": "stored"}}).status == 401


def test_approving_while_the_device_is_offline_leaves_the_intent_waiting(stack):
    stack.add_fixture()
    call = stack.agent().call("fx__write", value=1).id
    stack.runner.stop()
    wait_until(lambda: not stack.ask(ListDevices())[0]["online"])
    with pytest.raises(Refusal, match="device_offline"):
        approve(stack, call)
    approver = Agent(stack.url, stack.cli("approver", "create", "ada")["token"])
    digest = approver.http("GET", f"/v1/approvals/{call}").body["digest"]
    answer = approver.http("POST", f"/v1/approvals/{call}", {"decision": "approve", "digest": digest})
    assert (answer.status, answer.body["code"]) == (409, "device_offline")
    stack.runner.start()
    stack.device.wait_connected()
    approve(stack, call)
    reaches(stack, call, "succeeded")


def test_waiting_writes_survive_a_restart_are_bounded_and_lapse(make_stack):
    stack = make_stack(env={"GATEPOST_APPROVAL_WAIT": "0", "GATEPOST_MAX_WAITING_APPROVALS": "2"})
    stack.add_fixture()
    agent = stack.agent()
    first, second = (agent.call("fx__write", value=value).id for value in (1, 2))
    assert "max_waiting_approvals" in str(agent.rpc("tools/call", {"name": "fx__write"}))
    stack.hub.kill()
    stack.hub.start()
    wait_until(lambda: stack.ask(ListDevices())[0]["online"])
    approve(stack, second)
    stack.sql("UPDATE calls SET due_at = now() WHERE id = %s", first)
    assert reaches(stack, first, "failed_before_dispatch")["code"] == "approval_lapsed"
    reaches(stack, second, "succeeded")
    assert (effects(stack, 1), effects(stack, 2), stack.ask(ListApprovals())) == (0, 1, [])
