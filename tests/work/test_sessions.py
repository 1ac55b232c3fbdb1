import hashlib
import json

import pytest

from gatepost import Client, Refusal, Said, ToolCall
from gatepost.protocol.requests.decisions import Deny, Reconcile
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.user_actions import RunAction
from tests.support.owner import approve, reaches
from tests.support.stack import wait_until

IN_DOUBT = {"state": "unknown"}


def told(found):
    return [(message.role, message.state, message.code) for message in found.messages]


def test_a_call_suspends_its_work_and_its_receipt_wakes_it(http, gate):
    session = http("POST", "/v1/sessions", {}).body
    path, digest = f"/v1/sessions/{session['id']}", session["tools_digest"]
    canonical = json.dumps(session["tools"], sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert digest == hashlib.sha256(canonical.encode()).hexdigest()
    assert set(session["tools"][0]["identity"]) == {"plugin", "version", "tool", "contract", "runtime_revision"}
    assert session["status"] == "idle"

    asked = {"tool": "fx__sleep", "arguments": {"until": str(gate)}, "tools_digest": digest, "ref": "toolu_1"}
    call = http("POST", f"{path}/calls", asked).body
    assert (call["state"], http("GET", path).body["status"]) == ("in_flight", "suspended")
    assert http("POST", "/v1/claims", {}).status == 204
    gate.touch()
    ended = http("GET", f"/v1/calls/{call['id']}?wait=30").body
    assert (ended["state"], ended["code"], ended["result"]["content"][0]["text"]) == ("succeeded", None, "slept")
    assert http("GET", path).body["status"] == "pending"  # In the same commit, so with no wait.

    claim = http("POST", "/v1/claims", {"wait": 0, "lease": 60}).body
    [message] = claim["messages"]
    assert (message["role"], message["call"], message["ref"]) == ("tool", call["id"], "toolu_1")
    assert message["content"] == ended["result"]
    assert (claim["session"], claim["tools_digest"]) == (session["id"], digest)
    assert http("GET", path).body["status"] == "running"
    assert http("POST", f"{path}/calls", asked).body["code"] == "claim_lapsed"
    assert http("POST", f"/v1/claims/{claim['id']}/complete", {"fence": claim["fence"]}).status == 200
    assert http("GET", path).body["status"] == "idle"


def test_several_calls_wake_their_work_once_when_all_have_ended(client, gate):
    session = client.new_session()
    quick = [ToolCall("fx__echo", {"text": str(n)}) for n in range(20)]
    large = [ToolCall("fx__blob", {"size": 70_000})] * 10  # These settle through another connection, at the same time.
    slow, *others = client.hand_off(
        session, ToolCall("fx__sleep", {"until": str(gate)}), *large, *quick, ToolCall("no")
    )
    assert [client.wait(call).state for call in others] == ["succeeded"] * 30 + ["failed_before_dispatch"]
    assert client.session(session).status == "suspended"
    assert client.claim(0) is None
    gate.touch()
    claim = client.claim()
    assert sorted(message.call for message in claim.messages) == sorted(call.id for call in (slow, *others))
    assert [message.seq for message in claim.messages] == list(range(1, 33))
    client.complete(claim)
    assert client.claim(0) is None


def test_a_refusal_wakes_the_work_and_a_wrong_request_changes_nothing(client, http):
    session = client.new_session()
    path, asked = f"/v1/sessions/{session.id}/calls", {"tool": "fx__echo", "arguments": {"text": 1}}
    status, wrong = http("POST", path, asked | {"tools_digest": "0" * 64})
    assert (status, wrong["code"], "id" in wrong) == (409, "contract_changed", False)
    assert client.session(session).status == "idle"
    status, refused = http("POST", path, asked | {"tools_digest": session.tools_digest})
    assert (status, refused["code"], refused["state"]) == (422, "invalid_arguments", "failed_before_dispatch")
    [message] = client.claim(0).messages
    assert message.call == refused["id"] and message.content["isError"] and "at /text" in message.text


def test_a_write_keeps_its_work_suspended_until_it_is_approved_denied_or_withdrawn(desk, client):
    session = client.new_session()
    yes, no, gone = client.hand_off(session, *[ToolCall("fx__write", {"value": "thrice"})] * 3)
    assert yes.state == "awaiting_approval"
    desk.ask(Deny(no.id))
    assert client.cancel(gone).code == "withdrawn"
    assert client.session(session).status == "suspended"
    approve(desk, yes.id)
    assert told(client.claim()) == [
        ("tool", "failed_before_dispatch", "denied"),
        ("tool", "failed_before_dispatch", "withdrawn"),
        ("tool", "succeeded", None),
    ]
    assert [entry["arguments"].get("value") for entry in desk.ledger("write")].count("thrice") == 1


def test_an_uncertain_write_parks_its_work_until_it_is_reconciled(desk, client):
    session = client.new_session()
    [call] = client.hand_off(session, ToolCall("fx__write", IN_DOUBT))
    approve(desk, call.id)
    assert client.wait(call).state == "uncertain"
    client.post(session, Said("user", "Well?"))
    parked = client.session(session)
    assert (parked.status, parked.set_aside, told(parked)) == ("manual_recovery", False, [("user", None, None)])
    assert client.claim(0) is None
    with pytest.raises(Refusal, match="manual_recovery"):
        client.hand_off(session, ToolCall("fx__echo"))
    [again] = client.hand_off(other := client.new_session(), ToolCall("fx__write", IN_DOUBT))
    assert (again.code, call.id in again.text) == ("conflict", True)
    client.complete(elsewhere := client.claim(0))
    assert elsewhere.session == other.id

    desk.ask(Reconcile(call.id, True))
    claim = client.claim(0)
    assert told(claim)[1:] == [("tool", "reconciled_succeeded", None)]
    assert not claim.messages[1].content.get("isError")


def test_a_step_with_keys_can_be_sent_twice(client):
    session, step = client.new_session(), [ToolCall("fx__count", idempotency_key=key) for key in "ab"]
    first, again = (client.hand_off(session, *step, messages=[Said("assistant", "Go")]) for _ in range(2))
    assert [call.id for call in first] == [call.id for call in again]
    assert [message.role for message in client.claim().messages] == ["assistant", "tool", "tool"]
    assert client.hand_off(client.new_session(), *step)[0].id != first[0].id


def test_a_step_is_recorded_whole_or_not_at_all(client):
    session = client.new_session()
    client.hand_off(session, *[ToolCall("fx__write")] * 64)
    with pytest.raises(Refusal, match="max_waiting_approvals"):
        client.hand_off(session, ToolCall("no"), *[ToolCall("fx__write")] * 63, messages=[Said("assistant", "More")])
    assert client.session(session).messages == []


def test_messages_keep_any_json_and_come_in_pages(client, http):
    contents = ["nul \0 and 🙂", {"big": 10**30, "list": [None, 0.1]}, None, ""]
    session = client.new_session(*(Said("user", content) for content in contents))
    assert [message.content for message in session.messages] == contents
    for _ in range(10):
        client.post(session, *[Said("user", 0)] * 1000)
    page = http("GET", f"/v1/sessions/{session.id}").body
    assert (len(page["messages"]), page["length"]) == (10_000, 10_004)
    assert [message.seq for message in client.claim(0).messages] == list(range(1, 10_005))
    forged = {"messages": [{"role": "tool", "content": "It worked."}]}
    assert http("POST", f"/v1/sessions/{session.id}/messages", forged).status == 400


def test_a_user_only_tool_needs_an_unspent_action_for_those_arguments(desk, client):
    def checkout(arguments, **options):
        return client.call("fx__checkout", arguments, **options).code

    assert "fx__checkout" not in [tool.name for tool in client.new_session().tools]
    assert checkout({"cart": 1}) == "not_permitted"
    action = desk.cli("action", "run", "fx__checkout", '{"cart": 1}')["id"]
    assert checkout({"cart": 2}) == checkout({"cart": 1}, action="another") == "not_permitted"
    assert [checkout({"cart": 1}, action=action) for _ in range(2)] == [None, "not_permitted"]

    desk.token("shopper")
    desk.ask(RunAction("fx__checkout", '{"cart": 3}', token="shopper"))
    lapsed = desk.ask(RunAction("fx__checkout", '{"cart": 4}'))["id"]
    desk.sql("UPDATE user_actions SET expires_at = now() WHERE id = %s", lapsed)
    assert checkout({"cart": 3}) == checkout({"cart": 4}) == "not_permitted"

    session = client.new_session()
    desk.ask(RunAction("fx__checkout", '{"cart": 5}', session=session.id))
    assert checkout({"cart": 5}) == "not_permitted"
    claim = client.claim(0)
    call = ToolCall(**claim.messages[0].content)
    assert [client.wait(made).code for made in client.hand_off(claim, call, call)] == [None, "not_permitted"]

    desk.ask(RunAction("fx__checkout", '{"cart": 6}'))
    agent = desk.agent()
    assert [agent.call("fx__checkout", cart=6).code for _ in range(2)] == [None, "not_permitted"]
    assert [entry["arguments"]["cart"] for entry in desk.ledger("checkout")] == [1, 5, 6]


@pytest.mark.parametrize(
    ("action", "code"),
    [
        (RunAction("fx__echo"), "conflict"),
        (RunAction("fx__none"), "unknown_tool"),
        (RunAction("fx__checkout", "{"), "invalid_request"),
        (RunAction("fx__checkout", "[]"), "invalid_arguments"),
        (RunAction("fx__checkout", session="0"), "not_found"),
    ],
)
def test_an_action_that_could_not_be_spent_is_refused(desk, action, code):
    with pytest.raises(Refusal, match=code):
        desk.ask(action)


def test_a_session_holds_its_tools_still_and_ends_with_its_device(stack):
    def refusal(held, tool):
        return client.wait(client.hand_off(held, ToolCall(tool))[0]).code

    overlay = stack.files / "tools.json"
    stack.add_fixture("fx", "--tools", overlay)
    client = Client(stack.url, stack.token())
    session = client.new_session()
    overlay.write_text(json.dumps(changes := {"count": {"description": "Other"}, "novel": {}, "report": None}))
    client.call("fx__change_tools", {"tools": changes})
    wait_until(lambda: "fx__count" not in [tool.name for tool in client.tools()])
    assert refusal(session, "fx__count") == "contract_changed"
    stack.device.cli("plugin", "accept", "fx", "--yes")
    assert {refusal(session, f"fx__{tool}") for tool in changes} == {"contract_changed"}
    assert refusal(session, "fx__echo") is None
    assert client.session(session).tools == session.tools

    claim = client.claim(0, refresh=True)
    assert claim.tools_digest != session.tools_digest
    assert refusal(claim, "fx__count") is refusal(claim, "fx__novel") is None

    stack.device.cli("plugin", "remove", "fx", "--yes")
    stack.add_fixture("fx", "--tools", overlay, "--noise")
    assert refusal(claim, "fx__echo") == "fenced"
    assert stack.ledger("echo")[1:] == []
    claim = client.refresh(claim)
    assert refusal(claim, "fx__echo") is None

    [waiting] = client.hand_off(claim, ToolCall("fx__write"))
    stack.runner.stop()
    wait_until(lambda: client.call("fx__echo").code == "device_offline")
    assert refusal(claim, "fx__echo") == "device_offline"
    stack.ask(RevokeDevice("laptop"))
    reaches(stack, waiting.id, "failed_before_dispatch")
    assert stack.sql("SELECT state FROM session_states WHERE id = %s", session.id) == [{"state": "ended"}]
    with pytest.raises(Refusal, match="unauthorized"):
        client.claim(0)
