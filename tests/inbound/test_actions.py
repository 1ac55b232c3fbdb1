"""Device actions: asked for at the hub, and set up on the device."""

import pytest

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.actions import ClaimAction, CompleteAction, ListActions, RequestAction
from gatepost.protocol.requests.devices import ListDevices, RevokeDevice
from gatepost.protocol.requests.plugins import DraftPlugin, FromBuiltin, ListPlugins, Options, Shell, TryDraft
from tests.support.stack import wait_until


def refusal_of(ask, *arguments):
    with pytest.raises(Refusal) as refused:
        ask(*arguments)
    return refused.value.code


def tried_draft(device, name):
    shell = Shell(str(device.folder), device.env["PATH"])
    draft = device.ask("runner", DraftPlugin(name, FromBuiltin("files"), shell))["draft"]
    device.ask("runner", TryDraft(draft, Options(settings={"root": (str(device.files),)})))
    return draft


def test_a_device_without_owner_commands_claims_an_action_and_keeps_its_secret(stack, github):
    server = stack.add_device("server", owner_commands=False)
    action = stack.cli("action", "request", "github", "gh", "--device", "server")["id"]
    assert refusal_of(server.ask, "runner", RequestAction("files", "own")) is Code.NOT_PERMITTED
    assert refusal_of(stack.device.ask, "runner", ClaimAction(action)) is Code.NOT_FOUND
    assert [(found["id"], found["state"]) for found in server.cli("action", "list")] == [(action, "requested")]

    claim = "action", "claim", action, "--yes", "--set", f"api_url={github.url}"
    assert "token" in server.cli(*claim, status=1)["message"]
    assert server.cli(*claim, "--secret", "token", input=github.token + "\n")["state"] == "ready"
    assert refusal_of(server.ask, "runner", ClaimAction(action)) is Code.CONFLICT

    github.add_issue("It works")
    assert "It works" in stack.agent(device="server").call("gh__get_issue", repo="octo/app", number=1).text
    (row,) = stack.sql(
        """SELECT a.*, c.report, a.xmin = c.xmin AS one_transaction
        FROM device_actions a JOIN connections c USING (device) WHERE a.id = %s""",
        action,
    )
    assert row["state"] == "completed" and row["one_transaction"] and b'"state":"ready"' in row["report"]
    assert github.token not in repr(row) + stack.hub.log and github.url not in repr(row)


def test_a_completion_that_the_hub_refuses_leaves_no_plugin(stack):
    device, action = stack.device, stack.ask(RequestAction("files", "docs"))["id"]

    def complete(name):
        return refusal_of(device.ask, "runner", CompleteAction(action, tried_draft(device, name)))

    assert complete("docs") is Code.CONFLICT  # Not claimed.
    assert device.ask("runner", ClaimAction(action))["state"] == "claimed"
    assert complete("other") is Code.CONFLICT
    stack.sql("UPDATE device_actions SET expires_at = now() WHERE id = %s", action)
    assert complete("docs") is Code.EXPIRED
    assert refusal_of(device.ask, "runner", ClaimAction(action)) is Code.EXPIRED

    assert device.ask("runner", ListPlugins()) == []
    assert not stack.sql("SELECT 1 FROM connections JOIN device_actions a USING (device) WHERE a.id = %s", action)


def test_an_action_needs_a_known_kind_and_an_online_device_and_ends_with_it(stack):
    assert refusal_of(stack.ask, RequestAction("shell", "sh")) is Code.NOT_FOUND
    assert refusal_of(stack.ask, RequestAction("files", "a__b")) is Code.INVALID_REQUEST
    action = stack.ask(RequestAction("files", "docs"))["id"]
    assert stack.host.ask("hub", ListActions(), "stranger") == []
    stack.runner.stop()
    wait_until(lambda: not stack.ask(ListDevices())[0]["online"])
    assert refusal_of(stack.ask, RequestAction("files", "more")) is Code.DEVICE_OFFLINE

    stack.ask(RevokeDevice("laptop"))
    assert [found["state"] for found in stack.ask(ListActions())] == ["revoked"]
    assert refusal_of(stack.add_device("laptop").ask, "runner", ClaimAction(action)) is Code.CONFLICT
