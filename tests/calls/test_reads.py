"""A read, from an agent to its device and back."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from gatepost.protocol.requests.devices import ListDevices, RevokeDevice
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.status import Status
from gatepost.protocol.requests.tokens import RevokeToken
from tests.support.agent import Agent
from tests.support.owner import approve, reaches, show
from tests.support.stack import Stack, is_gone, wait_until


def test_a_read_leaves_a_receipt_and_nothing_of_its_content(stack):
    stack.add_fixture()
    agent = stack.agent()
    result = agent.call("fx__echo", text="private-value", private_key_name=1)
    assert (result.text, result.state, result.code, result.meta["retry"]) == (
        "private-value",
        "succeeded",
        None,
        "safe",
    )
    assert agent.call("fx__echo", text=5, private_key_name=1).code == "invalid_arguments"
    [fact] = show(stack, result.id)["timeline"]
    assert (fact["event"], fact["evidence"]) == ("succeeded", "journal")
    assert stack.ledger()[0]["meta"]["gatepost"]["call"] == result.id
    for table in stack.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        rows = repr(stack.sql(f"SELECT * FROM {table['tablename']}"))
        assert "private-value" not in rows and "private_key_name" not in rows


def test_promise_1_a_call_runs_on_the_device_that_its_token_names_or_nowhere(stack):
    devices = {"laptop": stack.device, "desktop": stack.add_device("desktop")}
    for device in devices.values():
        device.add_fixture()
    agents = {name: stack.agent(device=name) for name in devices}
    with ThreadPoolExecutor(8) as pool:
        names = [*devices] * 100
        assert list(pool.map(lambda name: agents[name].call("fx__echo", text=name).text, names)) == names
    devices["desktop"].runner.kill()
    wait_until(lambda: not {d["name"]: d["online"] for d in stack.ask(ListDevices())}["desktop"])
    refused = agents["desktop"].call("fx__echo", text="desktop")
    assert (refused.state, refused.code, refused["isError"]) == ("failed_before_dispatch", "device_offline", True)
    assert agents["laptop"].call("fx__echo", text="laptop").state == "succeeded"
    for name, device in devices.items():
        assert [entry["arguments"]["text"] for entry in device.ledger()] == [name] * (100 + (name == "laptop"))


@pytest.mark.parametrize("change", [SetPermission("fx__echo", "deny"), RevokeToken("waiting")], ids=type)
def test_a_change_stops_a_call_that_is_already_on_the_device(stack, change):
    stack.add_fixture(flags=["--concurrency", "1"])
    blocker, waiting, go = stack.agent(), stack.agent("waiting"), stack.files / "go"
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(blocker.call, "fx__sleep", until=str(go))
        wait_until(stack.ledger)
        second = pool.submit(waiting.call, "fx__echo")
        wait_until(lambda: stack.sql("SELECT id FROM calls WHERE owner = %s AND tool = 'fx__echo'", stack.owner))
        stack.ask(change)
        go.touch()
        assert (first.result().state, second.result().code) == ("succeeded", "fenced")
    assert stack.ledger("echo") == []


def test_a_read_that_is_set_to_ask_waits_as_a_write_does(stack):
    stack.add_fixture()
    agent = stack.agent()
    stack.ask(SetPermission("fx__echo", "ask"))
    waiting = agent.call("fx__echo", text="hi")
    assert (waiting.state, stack.ledger()) == ("awaiting_approval", [])
    approve(stack, waiting.id)
    assert agent.call("fx__echo", text="hi")["structuredContent"] == {"text": "hi"}


def test_revoking_a_device_ends_all_that_it_had(stack):
    stack.add_fixture()
    agent = stack.agent()
    waiting = agent.call("fx__write")
    [plugin] = stack.device.ask("runner", Status())["plugins"]
    stack.ask(RevokeDevice("laptop"))
    assert agent.rpc("tools/list").status == agent.rpc("tools/call", {"name": "fx__echo"}).status == 401
    assert reaches(stack, waiting.id, "failed_before_dispatch")["code"] == "fenced"
    wait_until(lambda: is_gone(plugin["pid"]) and stack.device.ask("runner", Status())["link"] == "device_revoked")

    stack.device.cli("enroll", stack.cli("pair")["code"], "--name", "laptop")
    stack.device.wait_connected()
    assert [(d["name"], d["generation"]) for d in stack.ask(ListDevices())] == [("laptop", 2)]
    assert agent.rpc("tools/list").status == 401
    assert stack.agent().call("fx__echo", text="again").text == "again"


def test_calls_past_the_devices_limit_are_refused_at_once(make_stack):
    stack = make_stack(env={"GATEPOST_MAX_IN_FLIGHT": "2", "GATEPOST_MAX_ARGUMENT_BYTES": "2048"})
    stack.add_fixture()
    agent, go = stack.agent(), stack.files / "go"
    assert "max_argument_bytes" in str(agent.rpc("tools/call", {"name": "fx__echo", "arguments": {"a": "x" * 4000}}))
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(agent.call, "fx__sleep", until=str(go)) for _ in range(2)]
        wait_until(lambda: len(stack.ledger()) == 2)
        assert "max_in_flight" in str(agent.rpc("tools/call", {"name": "fx__echo"}))
        go.touch()
        assert [call.result().state for call in running] == ["succeeded"] * 2
    assert agent.call("fx__echo").state == "succeeded"


def test_hub_and_runner_in_separate_homes_over_tls(machines, postgres, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "hub.pem")
    host = machines(env={"GATEPOST_DATABASE": postgres.new_database()})
    assert host.start("hub", "--tls-cert", pem, "--tls-key", pem).url.startswith("https://")

    stranger = machines().cli("enroll", host.cli("pair")["code"], "--name", "x", status=1)
    assert (stranger["code"], "certificate" in stranger["message"]) == ("transport", True)
    stack = Stack(machines, host, "me", {"SSL_CERT_FILE": str(ca)})
    stack.add_fixture()
    agent = Agent(stack.url, stack.token(), tls=ssl.create_default_context(cafile=ca))
    assert agent.call("fx__echo", text="好" * 400_000).text == "好" * 400_000


@pytest.mark.parametrize(
    ("flags", "names"),
    [(["--host", "0.0.0.0"], "--tls-cert"), (["--host", "0.0.0.0", "--behind-proxy"], "--public-url")],
)
def test_the_hub_does_not_leave_loopback_unprotected(machines, flags, names):
    refusal = machines().cli("hub", "--port", "0", *flags, status=1)
    assert (refusal["code"], names in refusal["remedy"]) == ("setting_invalid", True)
