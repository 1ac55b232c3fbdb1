"""Pairing, leases and tickets against a real hub, and the distinct ways in which a link fails to open."""

import json
import os
from contextlib import asynccontextmanager

import psycopg
import pytest
import trio
from msgspec.structs import replace

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.pairing import read_pairing
from gatepost.capabilities.tickets import (
    Challenge,
    GestureTicket,
    Hello,
    LeaseGrant,
    LeaseProof,
    LeaseRequest,
    order_digest,
)
from gatepost.daemon.dial import open_websocket
from gatepost.daemon.hub.database import migrate
from gatepost.daemon.runner.enrolment import enrol, load_trust
from gatepost.daemon.runner.handshake import open_hub_client, request_ticket
from gatepost.daemon.wire import Wire
from gatepost.protocol import VERSION
from gatepost.protocol.codec import to_json, to_text
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import (
    CHALLENGE_PATH,
    LEASE_PATH,
    MAX_MESSAGE_BYTES,
    OwnerCommand,
    PublishCatalogue,
    RenewLease,
    Signed,
)
from gatepost.protocol.orders import Order, read
from gatepost.protocol.requests.devices import ListDevices, Pair
from gatepost.protocol.requests.status import Status
from gatepost.protocol.states import NEXT, Event, State
from tests.support.scripted_hub import until
from tests.support.stack import wait_until

EMPTY = digest_of([])


class Hand:
    """A device that the test works by hand."""

    def __init__(self, home, enrolment):
        self.trust, self.device, self.signer = load_trust(home), enrolment.device, Signer(enrolment.seed, "stable")

    async def ticket(self):
        return await request_ticket(self.trust, self.signer, self.device, 1, EMPTY)

    @asynccontextmanager
    async def link(self, ticket):
        headers, frames = [("Authorization", "Bearer " + to_text(to_json(ticket)))], []

        async def deliver(frame, arrived):
            frames.append(frame)

        async def answer(order):
            return b"null"

        async with open_websocket(self.trust.link, headers=headers, max_message_size=MAX_MESSAGE_BYTES) as socket:
            wire = Wire(socket.send_message, socket.get_message, 1 << 20)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(wire.serve, deliver, answer)
                yield wire, read(LeaseGrant, (await until(lambda: frames))[0].grant.payload)
                nursery.cancel_scope.cancel()


@pytest.fixture
def code(shared_hub):
    return shared_hub.ask("hub", Pair(), "o" + os.urandom(4).hex())["code"]


@pytest.fixture
async def hand(machines, code):
    home = machines().home
    return Hand(home, await enrol(home, code, "hand"))


async def test_a_pairing_code_works_once_for_its_own_hub_and_channel(machines, shared_hub, code):
    pairing = read_pairing(code)
    for bad in code[:-3], str(replace(pairing, secret=b"x" * 16)), str(replace(pairing, channel="dev")):
        with pytest.raises(Refusal, match="pairing_invalid"):
            await enrol(machines().home, bad, "one")
    home = machines().home
    await enrol(home, f" {code[:20]}\n{code[20:]}\n", "one")
    with pytest.raises(Refusal, match="already enrolled as one"):
        await enrol(home, code, "two")
    with pytest.raises(Refusal, match="pairing_invalid"):
        await enrol(machines().home, code, "two")


async def test_a_pairing_code_expires(machines, shared_hub):
    code = shared_hub.ask("hub", Pair(), "tardy")["code"]
    shared_hub.sql("UPDATE pairings SET expires_at = now() WHERE owner = 'tardy'")
    with pytest.raises(Refusal, match="pairing_invalid"):
        await enrol(machines().home, code, "one")


async def test_a_hub_with_another_key_than_the_codes_is_not_trusted(machines, code):
    home = machines().home
    with pytest.raises(Refusal, match="not the one that the pairing code names"):
        await enrol(home, str(replace(read_pairing(code), fingerprint=b"x" * 32)), "one")
    assert not (home.device / "trust.json").exists()


async def test_a_lease_needs_the_key_generation_channel_version_and_a_fresh_challenge(hand):
    async with open_hub_client(hand.trust.hub) as hub:
        challenge = await hub.post(CHALLENGE_PATH, Hello(hand.device), Signed)
        good = LeaseProof(hand.device, 1, "stable", VERSION, EMPTY, read(Challenge, challenge.payload).nonce, "ab" * 8)

        async def prove(signer=hand.signer, **change):
            request = LeaseRequest(challenge, signer.sign(Purpose.LEASE_PROOF, replace(good, **change)))
            return await hub.post(LEASE_PATH, request, Signed)

        for change in (
            {"signer": Signer(b"x" * 32, "stable")},
            {"device": "ab" * 8},
            {"generation": 2},
            {"channel": "dev"},
            {"app_version": "99.0.0"},
            {"challenge": "ab" * 8},
        ):
            with pytest.raises(Refusal, match="lease_failed"):
                await prove(**change)
        await prove()
        with pytest.raises(Refusal, match="already used"):
            await prove()


async def test_a_link_ticket_opens_one_link_whose_lease_and_gestures_are_checked(hand):
    ticket, proof = await hand.ticket()
    async with hand.link(ticket) as (wire, grant):
        await wire.order(Order.of(PublishCatalogue(())))

        async def renew(**change):
            signed = hand.signer.sign(Purpose.LEASE_PROOF, replace(proof, challenge=grant.challenge, **change))
            return await wire.ask(RenewLease(signed), Signed)

        for change in {"catalogue": "ab" * 8}, {"app_version": VERSION + "1"}, {"generation": 2}:
            with pytest.raises(Refusal, match="lease_failed"):
                await renew(**change)
        await renew()
        with pytest.raises(Refusal, match="another challenge"):
            await renew()

        order = Order.of(ListDevices())
        good = GestureTicket(grant.link, "ab" * 8, order_digest(order), "user", grant.issued_at)

        async def command(**change):
            return await wire.order(
                Order.of(OwnerCommand(hand.signer.sign(Purpose.GESTURE, replace(good, **change)), order))
            )

        for change, words in (
            ({"link": "ab" * 8}, "another action or link"),
            ({"order": order_digest(Order.of(Pair()))}, "another action or link"),
            ({"issued_at": grant.issued_at - 60_000}, "expired"),
        ):
            with pytest.raises(Refusal, match=words):
                await command(**change)
        assert [device["online"] for device in json.loads(await command())] == [True]
        with pytest.raises(Refusal, match="already used"):
            await command()

    for bad, words in (ticket, "already used"), (replace(ticket, signature=bytes(64)), "bad_signature"):
        with pytest.raises(Refusal, match=words):
            async with hand.link(bad):
                pass


def test_each_failure_to_link_has_its_own_code(make_stack):
    stack = make_stack()

    def link_is(code):
        wait_until(lambda: stack.device.ask("runner", Status())["link"] == code)

    stack.hub.stop()
    link_is("transport")
    trust, keys = stack.device.home.device / "trust.json", stack.host.home.hub / "keys/keys.json"
    good_trust, good_keys = trust.read_text(), keys.read_text()
    trust.write_text(good_trust.replace('"stable"', '"beta"'))
    link_is("trust_config_invalid")
    trust.write_text(good_trust)

    stack.sql("UPDATE devices SET suspended = true")
    stack.hub.start()
    stack.runner.restart()
    link_is("lease_failed")
    stack.sql("UPDATE devices SET suspended = false, serial = serial + 1")

    stack.hub.stop()
    stored = json.loads(good_keys)
    stored["keys"][-1]["public"]["revoked"] = True
    keys.write_text(json.dumps(stored))
    stack.hub.start()
    stack.runner.restart()
    link_is("server_signing_unavailable")
    keys.write_text(good_keys)
    stack.hub.restart()
    link_is("connected")


@pytest.mark.parametrize("seconds", [300, -300])
def test_calls_work_on_a_device_whose_clock_is_wrong(stack, tmp_path, seconds):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "real = time.time_ns\n"
        f"time.time_ns = lambda: real() + {seconds} * 10**9\n"
        "time.time = lambda: time.time_ns() / 1e9\n"
    )
    device = stack.add_device("skewed", env={"PYTHONPATH": str(tmp_path)})
    device.add_fixture()
    assert stack.agent(device="skewed").call("fx__echo", text="hi").text == "hi"
    assert device.cli("calls")[0]["state"] == "succeeded"


async def test_the_sql_state_table_is_the_protocols(postgres):
    await migrate(dsn := postgres.new_database())
    with psycopg.connect(dsn) as db:
        for pair in ((state, event) for state in State for event in Event):
            assert db.execute("SELECT next_state(%s::text, %s::text)", [*map(str, pair)]).fetchone() == (
                NEXT.get(pair),
            )
