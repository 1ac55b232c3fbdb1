"""Orders of events that are too narrow for a seed to find, played out in the simulated world."""

from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest
import trio

from gatepost.capabilities.call import ARRIVAL_MS
from gatepost.capabilities.keys import Signer
from gatepost.daemon.hub.handshake import open_link
from gatepost.daemon.hub.lease import publish_catalogue
from gatepost.daemon.runner.handshake import request_ticket
from gatepost.daemon.wire import Wire
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Ack, Call, Inquiry, PublishCatalogue
from gatepost.protocol.requests.tokens import RevokeToken
from gatepost.protocol.states import Event
from tests.simulation.workload import play
from tests.simulation.world import until


def scripted(script):
    """Makes a test that fails if the script does, or if the history that it leaves breaks a promise."""

    async def begin(workload):
        await script(workload.world, workload, await workload.add_device("laptop"))

    def test(server):
        assert not play(server, 0, begin).violations

    return test


async def reconnect(world, device):
    old = world.link_to(device)
    world.sockets[-1].cut()
    await until(lambda: device.ready and device.runner.lease.link.fence.link != old.nonce)
    return old


def delay(owner, method, seconds):
    """Makes an async method return late."""
    original = getattr(owner, method)

    async def slow(*arguments):
        value = await original(*arguments)
        await trio.sleep(seconds)
        return value

    setattr(owner, method, slow)


@scripted
async def test_a_pod_that_wakes_late_cannot_store_an_old_links_catalogue(world, workload, device):
    old = await reconnect(world, device)
    with pytest.raises(Refusal, match="lease_failed"):
        await publish_catalogue(old, PublishCatalogue(()))


@scripted
async def test_a_link_that_its_runner_gave_up_cannot_take_the_device_from_a_later_one(world, workload, device):
    enrolment, trust = device.runner.enrolment, device.runner.lease.link.trust
    signer = Signer(enrolment.seed, trust.channel)
    ticket, _ = await request_ticket(trust, signer, enrolment.device, enrolment.generation, digest_of(()))
    given_up = await open_link(world.process.hub, ticket, Wire(None, None, 0))
    await reconnect(world, device)
    with pytest.raises(Refusal, match="lease_failed"):
        await publish_catalogue(given_up, PublishCatalogue(()))


@scripted
async def test_a_link_whose_commit_answers_late_does_not_displace_a_later_one(world, workload, device):
    hub, enrolment, trust = world.process.hub, device.runner.enrolment, device.runner.lease.link.trust
    signer, catalogue = Signer(enrolment.seed, trust.channel), device.runner.plugins.catalogue()
    ticket, _ = await request_ticket(trust, signer, enrolment.device, enrolment.generation, digest_of(catalogue))
    late, transaction = await open_link(hub, ticket, Wire(None, None, 0)), hub.db.transaction

    @asynccontextmanager
    async def overtaken():
        hub.db.transaction = transaction
        async with transaction() as tx:
            yield tx
        await reconnect(world, device)

    hub.db.transaction = overtaken
    await publish_catalogue(late, PublishCatalogue(catalogue))
    assert (await workload.request(device, "read")).state == "succeeded"


@scripted
async def test_a_catalogue_that_may_have_been_stored_is_replaced_when_the_change_is_undone(world, workload, device):
    plugins = device.runner.plugins
    await trio.sleep(1)
    world.faults.armed.append(("commit catalogue", "answer lost"))
    plugins.unlisted.add(plugins.named("fx").record.id)
    plugins.changed.fire()
    await until(lambda: world.faults.hit)
    plugins.unlisted.clear()
    await plugins.publish(plugins.named("fx"))
    assert "fx" in (await world.snapshot(device)).connections


@scripted
async def test_a_journal_that_cannot_be_read_does_not_deny_a_dispatch(world, workload, device):
    world.faults.armed.append(("provider call", "exit after"))
    await workload.request(device, "write")
    world.faults.armed.append(("journal lookup", "unreadable"))
    link = world.link_to(device)
    link.wire.post(Inquiry(world.history.effects[0].call, link.nonce))
    await until(lambda: not world.faults.armed)


@scripted
async def test_the_acknowledgement_of_a_doubt_does_not_erase_the_late_reply(world, workload, device):
    journal, reports = device.runner.journal, device.runner.calls.reports
    settle = journal.settle

    async def acknowledge_meanwhile(entry):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(settle, entry)
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
            await reports.acknowledge(Ack(entry.call, Event.INTERRUPTED))
        await journal.read(lambda _: None)
        device.process.crash()

    world.faults.armed.append(("frame Ack", "lost"))
    world.nursery.start_soon(lambda: workload.request(device, "write", seconds=5))
    await until(lambda: world.faults.hit)
    journal.settle = acknowledge_meanwhile
    await trio.sleep(5)
    world.history.read_hub(world.server.admin)
    assert [call.state for call in world.history.calls.values()] == ["reconciled_succeeded"]


@scripted
async def test_a_runner_that_has_said_goodbye_starts_nothing(world, workload, device):
    runner = device.runner
    delay(runner.journal, "dispatch", 0.5)
    world.nursery.start_soon(workload.request, device, "write")
    await until(lambda: runner.calls.running)
    delay(runner.lease.link.wire, "_send", 1)
    world.sockets[-1].close = lambda: None  # The hub's own closing does not get through.
    runner.lease.link.wire.close(Refusal(Code.TRANSPORT))
    await until(lambda: not world.process.hub.bridge.links)
    await workload.revoke(device, "token")
    await trio.sleep(1)


@scripted
async def test_a_revocation_outwaits_a_call_that_the_hub_gave_up_on(world, workload, device):
    bridge, link = world.process.hub.bridge, world.link_to(device)
    carry = bridge.carry

    async def carry_late(*arguments):
        bridge.carry = carry
        await until(lambda: not link.sent)
        await carry(*arguments)

    world.faults.armed += [("frame Inquiry", "lost")] * 2
    bridge.carry = carry_late
    delay(device.runner.journal, "dispatch", 0.5)
    world.nursery.start_soon(workload.request, device, "write")
    await until(lambda: device.runner.calls.running)
    world.sockets[-1].cut_unseen()
    await workload.revoke(device, "token")
    await trio.sleep(1)


@scripted
async def test_a_revocation_that_has_committed_waits_through_an_outage(world, workload, device):
    world.faults.armed.append(("commit revocation", "outage after"))
    token = workload.tokens["laptop"]
    await world.ask(RevokeToken(token["name"]))
    assert not device.ready or token["id"] in device.runner.lease.link.fence.revoked_tokens
    await workload.new_token(device)


@scripted
async def test_a_late_welcome_does_not_leave_the_runner_behind_hub_time(world, workload, device):
    world.faults.armed.append(("frame Welcome", "stalled"))
    with patch("random.uniform", lambda low, high: min(high, 2.5)):
        await reconnect(world, device)
    await trio.sleep(0.1)
    assert (await workload.request(device, "read")).state == "succeeded"


@scripted
async def test_a_read_that_was_signed_during_its_commit_leaves_only_if_admitted(world, workload, device):
    hub, link, signed, posted = world.process.hub, world.link_to(device), [], []
    sign, post = link.sign, link.wire.post
    link.sign = lambda dispatches: (signed.extend(dispatches), sign(dispatches))
    link.wire.post = lambda frame: (posted.append(frame), post(frame))
    world.server.admin.execute("UPDATE tokens SET revoked = true; UPDATE devices SET serial = serial + 1")
    assert not hub.authorities.last[link.device.id].tokens[workload.tokens["laptop"]["id"]].revoked
    assert await workload.request(device, "read") is None
    assert signed[0].capability
    assert not any(isinstance(frame, Call) for frame in posted)
    await workload.new_token(device)


@scripted
async def test_a_read_whose_commit_outlasts_its_capability_is_signed_again(world, workload, device):
    rows = world.process.hub.db.rows

    async def stalled(query, **parameters):
        await trio.sleep(ARRIVAL_MS / 1000 + 1 if query.name == "admission.admit" else 0)
        return await rows(query, **parameters)

    world.process.hub.db.rows = stalled
    assert (await workload.request(device, "read")).state == "succeeded"
