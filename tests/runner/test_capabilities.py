"""A call that is validly signed, but stale or foreign in one field, never reaches its provider."""

import msgspec
import pytest

from gatepost.capabilities.call import Capability
from gatepost.capabilities.keys import Purpose, Signer
from gatepost.protocol.calls import Approval, Authority, PathCaveat, ToolIdentity
from gatepost.protocol.frames import Call, RaiseFence
from tests.support.scripted_hub import CHANNEL, ScriptedHub

OTHER = "ab" * 8


@pytest.fixture
def hub(tmp_path):
    return ScriptedHub(tmp_path)


def stale_fields(hub):
    now = hub.now()
    capability = {
        "key": (OTHER, "misaddressed"),
        "owner": ("another", "misaddressed"),
        "device": (OTHER, "misaddressed"),
        "channel": ("dev", "misaddressed"),
        "app_version": ("0.0.1", "misaddressed"),
        "link": (OTHER, "misaddressed"),
        "call": (OTHER, "misaddressed"),
        "token": ("revoked", "fenced"),
        "authority_digest": (OTHER, "fenced"),
        "body_digest": (OTHER, "bad_signature"),
        "issued_at": (now + 600_000, "expired"),
        "expires_at": (now - 1_000, "expired"),
        "deadline": (now - 1_000, "provider_unavailable"),
        "approval": (None, "approval_missing"),
        "paths": ((PathCaveat("path", str(hub.folder / "elsewhere")),), "not_permitted"),
    }
    authority = {
        "generation": (2, "fenced"),
        "installation": (OTHER, "fenced"),
        "release": (OTHER, "fenced"),
        "connection": (OTHER, "fenced"),
        "connection_revision": (99, "fenced"),
        "permission_revision": (4, "fenced"),
        "credential_version": (99, "fenced"),
    }
    identity = {
        "plugin": ("another", "fenced"),
        "version": ("99", "fenced"),
        "tool": ("echo", "contract_changed"),
        "contract": (OTHER, "contract_changed"),
        "runtime_revision": (99, "fenced"),
    }
    assert {*capability, "authority"} == set(Capability.__struct_fields__)
    assert {*authority, "tool"} == set(Authority.__struct_fields__)
    assert set(identity) == set(ToolIdentity.__struct_fields__)
    return (
        [({name: value}, code) for name, (value, code) in capability.items()]
        + [({"authority": {name: value}}, code) for name, (value, code) in authority.items()]
        + [({"identity": {name: value}}, code) for name, (value, code) in identity.items()]
    )


async def refused(hub, frame):
    receipt = await hub.send(frame)
    assert receipt.outcome == "never_dispatched"
    assert hub.ledger() == []
    return receipt.code


async def test_promise_2_stale_work_stops_before_provider_io(hub):
    async with hub.running():
        connection = hub.runner.plugins.named("fx").connection.id
        await hub.ask(RaiseFence(1, {connection: 5}, ("revoked",)))
        arguments = {"path": str(hub.folder / "files/out")}
        for change, code in stale_fields(hub):
            assert (change, await refused(hub, hub.frame("write", arguments, **change))) == (change, code)
        assert (await hub.send(hub.frame("write", arguments))).outcome == "succeeded"
        assert len(hub.ledger()) == 1


async def test_forged_and_malformed_calls(hub):
    async with hub.running():

        def resigned(change, purpose=Purpose.CALL, signer=hub.signer):
            frame = hub.frame()
            return Call(frame.call, signer.sign_bytes(purpose, change(frame.capability.payload)), frame.body)

        good = hub.frame()
        flipped = msgspec.structs.replace(good.capability, signature=bytes(64))
        assert await refused(hub, Call(good.call, flipped, good.body)) == "bad_signature"
        assert await refused(hub, good) == "not_dispatched"  # Having sworn that it never ran, it never will.
        assert await refused(hub, hub.frame(signer=Signer(b"x" * 32, CHANNEL))) == "bad_signature"
        assert await refused(hub, resigned(bytes, signer=Signer(b"h" * 32, "dev"))) == "bad_signature"
        assert await refused(hub, resigned(bytes, Purpose.LINK_TICKET)) == "bad_signature"
        assert await refused(hub, resigned(lambda payload: b'{"extra":1,' + payload[1:])) == "protocol"
        assert await refused(hub, resigned(lambda payload: b'{"owner":"x",' + payload[1:])) == "protocol"
        assert await refused(hub, hub.frame(expires_at=hub.now() + 3_600_000)) == "protocol"
        head = b'{"protocol":"plugin-provider/1","salt":"s",'
        for rest in (
            b'"method":"shell"}',
            b'"method":"tools.call","command":"id"}',
            b'"method":"tools.call","arguments":{"a":1,"a":2}}',
        ):
            assert await refused(hub, hub.frame(body=head + rest)) == "protocol"


async def test_the_highest_permission_revision_seen_stands(hub):
    async with hub.running():
        assert (await hub.send(hub.frame(authority={"permission_revision": 7}))).outcome == "succeeded"
        assert (await hub.send(hub.frame(authority={"permission_revision": 6}))).code == "fenced"
        assert len(hub.ledger()) == 1


@pytest.mark.parametrize(("network", "outcome"), [(True, "never_dispatched"), (False, "succeeded")])
async def test_promise_5_the_runner_takes_an_allowance_for_a_local_write_alone(hub, network, outcome):
    async with hub.running(network=network):
        receipt = await hub.send(hub.frame("write", approval=Approval("allowance", "me", OTHER)))
        assert (receipt.outcome, len(hub.ledger())) == (outcome, 0 if network else 1)


async def test_a_runner_that_slept_past_its_lease_starts_nothing(hub):
    async with hub.running():
        hub.skipped_ms += 31_000
        assert await refused(hub, hub.frame()) == "lease_failed"


async def test_line_breaks_in_a_body_cannot_smuggle_a_second_request(hub):
    async with hub.running():
        smuggled = b'{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"write"}}'
        body = b'{"protocol":"plugin-provider/1","method":"tools.call","salt":"s","arguments":{"a":\n%b\n}}' % smuggled
        assert (await hub.send(hub.frame(body=body))).outcome == "succeeded"
        assert [entry["tool"] for entry in hub.ledger()] == ["echo"]
