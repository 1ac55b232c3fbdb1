"""Approving, denying and reconciling, by command and by `/v1/approvals`, and the record that this leaves."""

import copy
import json
import os
import pty
import subprocess

import pytest
import trio

from gatepost import AsyncClient
from gatepost.daemon.admin.audit import check_record
from gatepost.protocol.codec import convert
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Approve, ShowProposal
from gatepost.protocol.requests.history import CallRecord, ExportCalls, ListCalls, ShowCall
from gatepost.protocol.requests.tokens import CreateApprover, RevokeToken
from tests.support.agent import Agent
from tests.support.stack import wait_until


@pytest.fixture(scope="module")
def stack(module_stack):
    module_stack.add_fixture()
    return module_stack


def effects(stack, value):
    return sum(entry["arguments"].get("value") == value for entry in stack.ledger("write"))


def reach(stack, call, state):
    wait_until(lambda: stack.ask(ShowCall(call))["state"] == state)


def at_terminal(stack, answer, *arguments):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    device = stack.device
    try:
        return subprocess.run([device.program, *arguments], stdin=terminal, capture_output=True, env=device.env)
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_a_write_runs_only_on_a_yes(stack):
    agent, value = stack.agent("writer"), 9007199254740993
    call = agent.call("fx__write", value=value).id
    assert [(one["tool"], one["arguments"]) for one in stack.cli("approvals") if one["id"] == call] == [
        ("fx__write", {"value": value})
    ]
    assert stack.cli("approve", call, status=1)["code"] == "confirmation_needed"
    assert stack.cli("approve", call, "--yes", "--digest", "0" * 64, status=1)["code"] == "conflict"
    assert at_terminal(stack, b"\n", "approve", call).returncode == 1
    assert effects(stack, value) == 0

    shown = at_terminal(stack, b"y\n", "approve", call).stdout.decode()
    assert all(part in shown for part in (f'"value": {value}', "laptop", "writer", "external", "Approved"))
    assert "repeat" not in shown
    assert agent.call("fx__write", value=value).state == "succeeded" and effects(stack, value) == 1
    assert stack.cli("approve", call, "--yes", status=1)["code"] == "conflict"
    assert stack.ask(ShowCall(call))["timeline"][0]["author"].endswith("@laptop")

    again = agent.call("fx__write", value=value).id
    assert f"repeat: the same write was asked for in call {call}" in stack.run("approve", again).stdout
    assert stack.cli("deny", again)["code"] == "denied" and effects(stack, value) == 1


def test_hostile_arguments_are_shown_inert_and_nothing_is_hidden_unannounced(stack):
    agent, tricks = stack.agent(), "\x1b[2J\x9b\u202e\rOK"
    padded = agent.call("fx__write", {tricks: tricks, "value": "ls" + " " * 1_000_000 + "; rm -rf ~"}).id
    buried = agent.call("fx__write", value="ab" * 250_000 + "HARM" + "ab" * 250_000).id
    agent.call("fx__write", value=tricks)
    for command in (["approve", padded], ["approvals"], ["approvals", "--json"], ["calls", "show", padded]):
        shown = stack.run(*command).stdout
        assert r"\u001b[2J\u009b\u202e\rOK" in shown and not set("\x1b\x9b\u202e\r") & set(shown), command
        assert len(shown) < 20_000
    assert "1,000,000 times⟧; rm -rf ~" in stack.run("approve", padded).stdout
    done = stack.run("approve", buried)
    assert "characters are not shown. Add --full" in done.stdout and "have not seen all of it" in done.stderr
    assert "HARM" in stack.run("approve", buried, "--full").stdout


def test_watching_shows_each_write_as_it_comes(stack):
    command = [stack.device.program, "approvals", "--watch", "--json"]
    with subprocess.Popen(command, env=stack.device.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher:
        try:
            assert b"Watching" in watcher.stderr.readline()
            call = stack.agent().call("fx__write", value="watched").id
            assert call in (json.loads(line)["id"] for line in watcher.stdout)
        finally:
            watcher.kill()


def test_an_approver_decides_its_own_agents_calls_and_nothing_else(stack):
    agent, other = stack.agent("helped"), stack.agent()
    yes, no = (agent.call("fx__write", value=value).id for value in ("yes", "no"))
    foreign = other.call("fx__write", value="foreign").id
    approver = Agent(stack.url, stack.cli("approver", "create", "ada", "--token", "helped")["token"])
    assert [(one["name"], one["agent"]) for one in stack.cli("approver", "list")] == [("ada", "helped")]
    listed = approver.http("GET", "/v1/approvals").body
    assert [one["id"] for one in listed] == [no, yes]
    assert approver.http("GET", f"/v1/approvals?limit=1&before={no}").body == listed[1:]
    decision = {"decision": "approve", "digest": listed[1]["digest"]}

    assert agent.http("POST", f"/v1/approvals/{yes}", decision).status == 401
    assert agent.http("GET", "/v1/approvals").status == 401
    assert approver.rpc("tools/list").status == 401
    assert approver.http("GET", f"/v1/approvals/{foreign}").status == 404
    assert approver.http("POST", f"/v1/approvals/{foreign}", {"decision": "deny"}).status == 404
    assert approver.http("POST", f"/v1/approvals/{no}", decision).status == 409
    for body in ({"decision": "approve"}, {"decision": "maybe"}, b"{", decision | {"more": 1}):
        assert approver.http("POST", f"/v1/approvals/{yes}", body).body["code"] == "invalid_request"
    assert effects(stack, "yes") == 0

    assert approver.http("POST", f"/v1/approvals/{yes}", decision).status == 200
    assert approver.http("POST", f"/v1/approvals/{no}", {"decision": "deny"}).body["code"] == "denied"
    reach(stack, yes, "succeeded")
    assert stack.ask(ShowCall(yes))["timeline"][0]["author"] == "approver:ada"
    assert [effects(stack, value) for value in ("yes", "no", "foreign")] == [1, 0, 0]

    stack.ask(RevokeToken("helped"))
    assert approver.http("GET", "/v1/approvals").status == 401
    approver = Agent(stack.url, stack.ask(CreateApprover("ada"))["token"])
    assert approver.http("GET", f"/v1/approvals/{foreign}").body["arguments"] == {"value": "foreign"}
    stack.cli("approver", "revoke", "ada")
    assert approver.http("GET", "/v1/approvals").status == 401


def test_the_owner_reconciles_an_uncertain_write(stack):
    call = stack.agent("doubter").call("fx__write", value="doubt", state="unknown").id
    stack.ask(Approve(call, stack.ask(ShowProposal(call))["digest"]))
    reach(stack, call, "uncertain")
    assert [one["id"] for one in stack.cli("calls", "--state", "uncertain")] == [call]
    assert stack.device.cli("reconcile", call, "--succeeded", "--note", "saw it")["state"] == "reconciled_succeeded"
    shown = stack.run("calls", "show", call).stdout
    assert all(part in shown for part in ("approved", "interrupted", "proved_done", "saw it", "Signature"))
    assert check_record(convert(stack.ask(ExportCalls(agent="doubter"))[0], CallRecord)) == 1


def test_history_is_filtered_and_paged(stack):
    agent = stack.agent("pager")
    calls = [agent.call(tool).id for tool in ("fx__echo", "fx__count", "fx__echo", "fx__echo")][::-1]
    page = stack.run("calls", "--token", "pager", "--since", "1h", "--limit", "3")
    assert [line.split()[0] for line in page.stdout.splitlines()[1:]] == calls[:3]
    assert f"--before {calls[2]}" in page.stderr
    assert [one["id"] for one in stack.cli("calls", "--token", "pager", "--before", calls[2])] == calls[3:]
    for glob, found in (("*count", calls[2:3]), ("fx__????", calls[:2] + calls[3:]), ("fx___cho", []), ("%", [])):
        assert [one["id"] for one in stack.ask(ListCalls(tool=glob, agent="pager"))] == found


def test_an_auditor_checks_an_export_with_public_keys_alone(stack, machines):
    agent, auditor = stack.agent("audited"), machines()
    agent.call("fx__echo", text="private words")
    agent.call("fx__typed", n="not a number")
    agent.call("fx__answer", result={"content": [], "isError": True})
    agent.call("fx__write", value="private words")
    file = auditor.folder / "calls.json"
    assert stack.cli("calls", "export", "--token", "audited", "--out", file)["calls"] == 4
    assert "private words" not in file.read_text()
    key = stack.cli("device", "list")[0]["public_key"]
    records = json.loads(file.read_text())
    file.write_text(json.dumps(records, indent=1), encoding="utf-8-sig", newline="\r\n")
    report = auditor.cli("receipts", "verify", file, "--key", key)
    assert (report["calls"], report["receipts"], report["without_receipt"]) == (4, 3, 1)
    assert auditor.cli("receipts", "verify", file, "--key", "00" * 32, status=1)["code"] == "bad_signature"

    failed, succeeded = records[1], records[3]
    forged = copy.deepcopy(succeeded["timeline"])
    forged[0]["receipt"]["payload"] = forged[0]["receipt"]["payload"].replace("echo", "ohce")
    relabelled = {"state": "succeeded", "code": None}
    for altered in (
        failed | relabelled,
        failed | relabelled | {"timeline": [failed["timeline"][0] | relabelled | {"event": "succeeded"}]},
        failed | relabelled | {"timeline": succeeded["timeline"]},
        succeeded | {"timeline": [succeeded["timeline"][0] | {"receipt": None, "evidence": "hub"}]},
        succeeded | {"timeline": []},
        succeeded | {"timeline": forged},
        succeeded | {"tool": "fx__count"},
        succeeded | {"channel": "dev"},
    ):
        with pytest.raises(Refusal):
            check_record(convert(altered, CallRecord))


def test_receipts_that_share_a_signature_are_each_checked_alone(stack):
    token = stack.token("crowded")

    async def crowd():
        async with AsyncClient(stack.url, token) as client, trio.open_nursery() as nursery:
            for number in range(100):
                nursery.start_soon(client.call, "fx__echo", {"text": str(number)})

    trio.run(crowd)
    records = convert(stack.cli("calls", "export", "--token", "crowded"), list[CallRecord])
    assert [check_record(record) for record in records] == [1] * 100
    assert len({record.timeline[0].receipt.signature[:128] for record in records}) < 100
