"""What the load scenarios show at full size, on a hub whose limits are small."""

import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest
import trio

from gatepost.client import Client, Refusal
from gatepost.daemon.dial import open_websocket
from gatepost.daemon.runner.journal import store
from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.frames import Inquiry
from gatepost.protocol.multiplex import Piece
from gatepost.protocol.requests.events import CreateWebhook
from gatepost.protocol.requests.tokens import RevokeToken
from gatepost.protocol.work import SOCKET_PATH
from tests.inbound.steps import post
from tests.load.doors import begin_post, pieces_of, rpc_call, work_call
from tests.load.fleet import enrol_device, with_few_descriptors
from tests.load.trial import MIB
from tests.support.relay import Relay
from tests.support.scripted_hub import ScriptedHub, until
from tests.support.stack import Machines, Stack, wait_until

LARGE = "x" * (3 * MIB // 4)


@pytest.fixture(scope="module")
def tight(tmp_path_factory, postgres):
    with Machines(tmp_path_factory) as machines:
        env = {"GATEPOST_DATABASE": postgres.new_database(), "GATEPOST_MAX_HELD_BYTES": str(MIB)}
        host = machines(env=env, program=with_few_descriptors(tmp_path_factory.mktemp("bin"), soft=100, hard=200))
        host.start("hub")
        (stack := Stack(machines, host, "me")).add_fixture()
        yield stack


def test_large_bodies_past_the_budget_are_refused_at_every_door_while_small_ones_pass(tight):
    agent, release = tight.agent(), tight.files / "release"
    with ThreadPoolExecutor(1) as pool, Client(tight.url, agent.token) as client:
        first = pool.submit(client.call, "fx__sleep", {"steps": 0, "message": LARGE, "until": str(release)})
        wait_until(lambda: tight.ledger("sleep"))
        for path, body in ("/mcp", rpc_call), ("/v1/calls", work_call):
            status, said = agent.http("POST", path, body("fx__echo", b'{"text":"%b"}' % LARGE.encode()))
            assert status == 429 and "max_held_bytes" in str(said)
        with pytest.raises(Refusal, match="max_held_bytes"):
            client.call("fx__echo", {"text": LARGE})
        assert agent.call("fx__echo", text="small").text == "small"
        assert client.call("fx__echo").state == "succeeded"
        release.touch()
        assert first.result().state == "succeeded"
        assert client.call("fx__echo", {"text": LARGE * 3}).state == "succeeded"


def test_bodies_from_strangers_have_a_budget_of_their_own(tight):
    webhook, body = tight.ask(CreateWebhook("fx")), LARGE.encode() * 2
    with ExitStack() as unfinished:

        def crowded_out():
            unfinished.enter_context(begin_post(webhook["url"], "", pieces_of(body), len(body) + 1))
            return (answer := post(webhook, body)).status == 429 and answer.body

        assert "max_held_bytes" in wait_until(crowded_out)["message"]
        assert tight.agent().call("fx__echo", text=LARGE).text == LARGE


async def test_callers_that_leave_large_answers_unread_are_cut_off(tight):
    agent, size = tight.agent(), b'{"size":%d}' % (8 * MIB)
    url, headers = tight.url.replace("http", "ws") + SOCKET_PATH, [("Authorization", f"Bearer {agent.token}")]

    def both_are_cut_off():
        agent.call("fx__blob", size=MIB // 4)
        return tight.hub.log.count("cut off") >= 2

    with begin_post(f"{tight.url}/mcp", agent.token, [body := rpc_call("fx__blob", size)], len(body)) as sock:
        async with open_websocket(url, headers=headers, max_message_size=MIB) as websocket:
            await websocket.send_message(to_msgpack([Piece(1, "POST /v1/calls", work_call("fx__blob", size))]))
            await trio.to_thread.run_sync(wait_until, both_are_cut_off)
        assert len(sock.makefile("rb").read()) < 8 * MIB


async def test_the_hub_raises_its_limit_on_open_files_and_keeps_some_for_an_owner(tight, tmp_path, nursery):
    assert psutil.Process(tight.hub.pid).rlimit(resource.RLIMIT_NOFILE) == (200, 200)
    device, agent = await enrol_device(tight.host, tmp_path, "light")
    nursery.start_soon(device.serve)
    await until(lambda: device.wire)
    with ExitStack() as idle:
        for _ in range(220):
            last = idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(tight.url).port), timeout=60))
        assert await trio.to_thread.run_sync(last.recv, 1) == b""
        tight.token("doomed")
        assert tight.ask(RevokeToken("doomed"))["name"] == "doomed"
    answer = await trio.to_thread.run_sync(wait_until, lambda: agent.call("fx__echo", text="hi"))
    assert (answer.text, device.links) == ("light: hi", 1)


def test_calls_whose_callers_hang_up_do_not_pile_up_for_a_slow_link(tight):
    (device := tight.add_device("remote")).add_fixture()
    agent, body = tight.agent(device="remote"), rpc_call("fx__echo", b'{"text":"%b"}' % (LARGE.encode() * 4))
    with Relay(tight.url, 100_000).carry(device):
        with begin_post(f"{tight.url}/mcp", agent.token, pieces_of(body), len(body)):
            wait_until(lambda: tight.sql("SELECT 1 FROM calls JOIN devices d ON d.id = device WHERE name = 'remote'"))
        large = {"name": "fx__echo", "arguments": {"text": LARGE}}
        refusal = wait_until(lambda: agent.rpc("tools/call", large).body.get("result"))  # Once the first has left.
        assert "slow links take all of max_held_bytes" in refusal["content"][0]["text"]
        device.runner.kill()


async def test_old_writes_leave_the_journal_and_are_never_said_not_to_have_run(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_KEPT_RECEIPTS", 2)
    monkeypatch.setattr(store, "_FOLD_EVERY", 3)
    async with ScriptedHub(tmp_path).running() as hub:
        receipts = [await hub.send(hub.frame("write", {"value": number})) for number in range(6)]
        entries = await hub.runner.journal.read(lambda found: [found.entry(receipt.call) for receipt in receipts])
        assert [entry.folded for entry in entries] == [True] * 4 + [False] * 2
        link, unsent = hub.link, hub.frame("write")
        assert (await hub.send(Inquiry(receipts[0].call, link))).outcome == "interrupted"
    async with hub.running():
        assert (await hub.send(Inquiry(receipts[1].call, link))).outcome == "interrupted"
        assert await hub.send(Inquiry(receipts[5].call, link)) == receipts[5]
        assert (await hub.send(Inquiry(unsent.call, link))).outcome == "never_dispatched"
    assert len(hub.ledger()) == 6
