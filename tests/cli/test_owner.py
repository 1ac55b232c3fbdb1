"""Devices, tools and tokens, from the hub's host and from a device."""

import pytest

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ListApprovals, Reconcile, ShowProposal
from gatepost.protocol.requests.devices import ListDevices, Pair, Probe, RevokeDevice
from gatepost.protocol.requests.history import ExportCalls, ListCalls, ShowCall
from gatepost.protocol.requests.permissions import ListTools, SetPermission
from gatepost.protocol.requests.tokens import (
    CreateApprover,
    CreateToken,
    ListApprovers,
    ListTokens,
    RevokeApprover,
    RevokeToken,
    RotateToken,
)
from tests.support.agent import Agent


@pytest.fixture(scope="module")
def stack(module_stack):
    module_stack.add_fixture()
    return module_stack


def code_of(ask, request):
    with pytest.raises(Refusal) as refused:
        ask(request)
    return refused.value.code


def test_a_token_is_made_called_with_rotated_and_revoked(stack):
    made = stack.device.cli("token", "create", "claude", "--device", "laptop", "--tool", "fx__e*", "--expires", "30d")
    assert made["mcp_url"] == f"{stack.url}/mcp" == made["config"]["mcpServers"]["gatepost"]["url"]
    assert Agent(stack.url, made["token"]).tools() == ["fx__echo"]
    env = {"GATEPOST_URL": made["mcp_url"], "GATEPOST_TOKEN": made["token"]}
    result = stack.device.cli("call", "fx__echo", '{"text": "a\u2028b", "n": 9007199254740993}', env=env)
    assert result["structuredContent"] == {"text": "a\u2028b", "n": 9007199254740993}
    assert stack.device.cli("call", "fx__count", env=env, status=1)["_meta"]["gatepost"]["code"] == "not_permitted"
    assert code_of(stack.ask, CreateToken("claude", "laptop")) == "conflict"

    listed = stack.run("token", "list").stdout
    assert "in 30d" in listed and made["token"] not in listed
    rotated = stack.cli("token", "rotate", "claude")
    assert rotated["id"] == made["id"]
    assert stack.device.cli("call", "fx__echo", env=env, status=1)["code"] == "unauthorized"
    assert Agent(stack.url, rotated["token"]).call("fx__echo").state == "succeeded"
    stack.cli("token", "revoke", "claude")
    assert Agent(stack.url, rotated["token"]).rpc("tools/list").status == 401
    again = stack.run("token", "create", "claude", "--tool", "echo")
    assert "claude mcp add" in again.stdout and "No tool matches echo" in again.stderr


def test_narrowing_needs_no_daemon(stack, machines):
    limits = ("--tool", "fx__echo", "--arg", "text=a", "--arg", "text=7", "--range", "n=1..10", "--expires", "1h")
    done = machines().run(
        "token", "narrow", "-", *limits, "--under", f"path={stack.files}", input=stack.token() + "\r\n"
    )
    agent, fine = Agent(stack.url, done.stdout.strip()), {"text": "a", "n": 10, "path": f"{stack.files}/x"}
    assert agent.tools() == ["fx__echo"]
    assert agent.call("fx__echo", fine).state == "succeeded"
    for wrong in ({"text": "b"}, {"text": "7"}, {"n": 11}, {"n": "5"}, {"path": "/etc/passwd"}):
        assert agent.call("fx__echo", fine | wrong).code == "not_permitted"


def test_a_rule_is_in_force_when_the_command_returns(stack):
    agent = stack.agent()
    assert stack.device.cli("tool", "set", "fx__count", "deny")[0]["rule"] == "deny"
    assert agent.call("fx__count").code == "denied"
    assert code_of(stack.ask, SetPermission("fx__count", "allow", 60)) == "conflict"
    stack.cli("tool", "set", "fx__c*", "allow", "--device", "laptop")
    assert agent.call("fx__count").state == "succeeded"
    assert stack.cli("tool", "set", "fx__nothing", "deny", status=1)["code"] == "unknown_tool"


def test_an_external_write_is_never_allowed(stack):
    stack.ask(SetPermission("fx__blob", "ask"))
    for request in (SetPermission("fx__write", "allow"), SetPermission("fx__write", "allow", 60)):
        assert code_of(stack.ask, request) == "not_permitted"
    assert code_of(stack.ask, SetPermission("fx__*", "allow")) == "not_permitted"
    rules = {tool["name"]: tool["rule"] for tool in stack.cli("tool", "list")}
    assert (rules["fx__write"], rules["fx__blob"]) == ("ask", "ask")


def test_a_local_write_is_allowed_for_at_most_a_day(stack):
    stack.add_fixture("near", flags=["--no-network"])
    for seconds in (None, 86_401):
        assert code_of(stack.ask, SetPermission("near__write", "allow", seconds)) == "not_permitted"
    assert "allow until" in stack.run("tool", "set", "near__write", "allow", "--for", "1d").stdout
    agent = stack.agent()
    assert agent.call("near__write", value=1).state == "succeeded"
    stack.ask(SetPermission("near__write", "allow", 0.001))
    assert agent.call("near__write", value=2).state == "awaiting_approval"


def test_an_unhinted_tool_is_marked_a_read_on_its_device(stack):
    assert stack.cli("tool", "mark-read", "fx__unhinted", status=1)["code"] == "not_running"
    stack.device.cli("tool", "mark-read", "fx__unhinted")
    assert stack.agent().call("fx__unhinted").state == "succeeded"


def test_neither_another_owner_nor_another_device_sees_or_touches_anything(stack):
    call = stack.agent("mine").call("fx__write", value="private").id
    digest = stack.ask(ShowProposal(call))["digest"]
    stack.ask(CreateApprover("colleague"))
    other = stack.add_device("desktop")
    assert stack.cli("token", "create", "which", status=1)["remedy"] == "Choose one with --device."
    assert code_of(lambda request: other.ask("runner", request), Pair()) == "not_permitted"
    assert [device["name"] for device in other.ask("runner", ListDevices())] == ["desktop"]
    assert stack.host.ask("hub", ListDevices(), "stranger") == []

    for ask in (
        lambda request: stack.host.ask("hub", request, "stranger"),
        lambda request: other.ask("runner", request, stack.owner),
    ):
        for listing in (ListTools(), ListTokens(), ListApprovers(), ListCalls(), ExportCalls(), ListApprovals()):
            assert ask(listing) == [] != stack.ask(listing)
        for request in (
            RevokeDevice("laptop"),
            Probe("laptop", "fx"),
            ListTools("laptop"),
            ListCalls(device="laptop"),
            SetPermission("fx__echo", "deny", None, "laptop"),
            CreateToken("theirs", "laptop"),
            RotateToken("mine"),
            RevokeToken("mine"),
            CreateApprover("theirs", "mine"),
            RevokeApprover("colleague"),
            ShowCall(call),
            ShowProposal(call),
            Approve(call, digest),
            Deny(call),
            Reconcile(call, True),
        ):
            assert code_of(ask, request) == "not_found", request
    assert stack.ask(ShowCall(call))["state"] == "awaiting_approval"
    stack.ask(RevokeDevice("desktop"))


def test_a_device_without_owner_commands_is_paired_revoked_and_enrolled_again(stack, machines):
    device = machines()
    code = stack.cli("pair", "--no-owner-commands")["code"]
    device.cli("enroll", "-", "--name", "kiosk", input=f"{code}\n")
    assert device.start("runner").ready == {"device": "kiosk"}
    device.wait_connected()
    for request in (CreateToken("mine"), SetPermission("*", "ask"), Approve("a", "b"), CreateApprover("a")):
        assert code_of(lambda request: device.ask("runner", request), request) == "not_permitted"
    assert device.cli("plugin", "list") == []
    assert {(d["name"], d["generation"], d["online"]) for d in stack.cli("device", "list")} >= {("kiosk", 1, True)}

    revoked = stack.cli("device", "revoke", "kiosk")
    assert (revoked["generation"], revoked["online"]) == (2, False)
    assert device.cli("status")["runner"]["link"] == "device_revoked"
    report = device.cli("doctor", status=1)
    assert (report["failed"], report["code"]) == ("link", "device_revoked")

    device.cli("enroll", stack.ask(Pair())["code"], "--name", "kiosk")
    device.wait_connected()
    assert device.cli("device", "revoke", "kiosk")["generation"] == 3
