import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import trio

from gatepost import AsyncClient, Client, Refusal, Said, ToolCall
from gatepost.capabilities.tokens import verify_token
from gatepost.daemon.hub.authority import Authorities
from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.work import post_to_conversation
from gatepost.protocol.requests.tokens import RevokeToken
from tests.support.stack import wait_until

GO = Said("user", "Go")
DOOMED_WORKER = """
import os, signal, sys
from gatepost import Client, Said, ToolCall
client = Client(sys.argv[1], sys.argv[2])
call = ToolCall("fx__sleep", {"until": sys.argv[3]})
client.hand_off(client.claim(lease=3600), call, messages=[Said("assistant", "")])
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_worker_killed_after_it_hands_off_is_followed_by_one_that_sees_one_tool_message(desk, token, client, gate):
    session = client.new_session(GO)
    assert subprocess.run([sys.executable, "-c", DOOMED_WORKER, desk.url, token, gate]).returncode == -9
    assert client.session(session).status == "suspended"
    gate.touch()
    claim = client.claim()
    assert [(message.role, message.text) for message in claim.messages[1:]] == [("assistant", ""), ("tool", "slept")]
    assert [entry["arguments"].get("until") for entry in desk.ledger("sleep")].count(str(gate)) == 1


async def test_eight_workers_complete_each_of_2000_pieces_of_work_once(desk):
    token, completed = desk.token(tools=["fx__count"]), Counter()

    async def worker():
        async with AsyncClient(desk.url, token) as own:
            while completed.total() < 2000:
                if claim := await own.claim(0.2, lease=600):
                    await own.complete(claim)
                    completed[claim.session, claim.fence] += 1

    async def feeder():
        made.extend([(await client.new_session(GO)).id for _ in range(500)])

    made = []
    async with AsyncClient(desk.url, token) as client:
        async with trio.open_nursery() as nursery:
            for task in [worker] * 8 + [feeder] * 4:
                nursery.start_soon(task)
        assert await client.claim(0) is None
    assert completed == Counter((session, 1) for session in made) and len(set(made)) == 2000


async def test_a_claim_on_an_event_lapses_and_its_first_worker_can_do_nothing_more(desk, token):
    chain = verify_token(token)
    async with open_database(desk.host.env["GATEPOST_DATABASE"]) as db:
        snapshot = await Authorities(SimpleNamespace(db=db)).load(chain.device)

        async def arrive(conversation, text):
            async with db.transaction() as tx:
                return await post_to_conversation(tx, snapshot, chain.id, "chat", conversation, {"text": text})

        client = AsyncClient(desk.url, token)
        session = await arrive("thread", "first")
        dead = await client.claim(0, lease=0.1)
        alive = await client.claim(30)  # Nothing is announced when a lease lapses.
        assert (alive.session, alive.fence, alive.tries, alive.conversation) == (session, dead.fence + 1, 2, "thread")
        assert [(message.role, message.content) for message in alive.messages] == [("event", {"text": "first"})]
        assert alive.tools == await client.tools()
        for attempt in (
            lambda: client.complete(dead),
            lambda: client.append(dead, GO),
            lambda: client.hand_off(dead, ToolCall("fx__echo")),
            lambda: client.renew(dead),
            lambda: client.release(dead),
            lambda: client.refresh(dead),
        ):
            with pytest.raises(Refusal, match="claim_lapsed: The claim has passed to another worker"):
                await attempt()

        assert await arrive("thread", "second") == session
        assert await client.claim(0) is None
        await client.complete(alive, Said("assistant", "Done"))
        assert [message.role for message in (await client.claim(0)).messages] == ["event", "event", "assistant"]
        assert await arrive("another", "third") != session


def test_a_lapsed_claim_is_dead_even_if_nobody_else_has_claimed(client, http):
    session = client.new_session(GO)
    claim = client.claim(0, lease=0.05)
    wait_until(lambda: client.session(session).status == "pending")
    assert http("POST", f"/v1/claims/{claim.id}/complete", {"fence": claim.fence}).status == 409
    for held in (claim, session):  # Leaving the fence out does not help.
        with pytest.raises(Refusal, match="claim_lapsed"):
            client.hand_off(held, ToolCall("fx__echo"))
    assert len(client.session(session).messages) == 1


def test_a_renewal_moves_the_lease_either_way(desk, client):
    session = client.new_session(GO)
    claim = client.claim(0, lease=60)
    client.renew(claim, 7200)
    client.append(claim, Said("assistant", "Thinking"))
    assert desk.sql("SELECT true FROM work WHERE session = %s AND due_at > now() + interval '1 hour'", session.id)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.claim, 30)
        time.sleep(0.1)  # It passes either way, but tests more if the claim is asleep by now.
        client.renew(claim, 0.05)
        assert [message.text for message in waiting.result(20).messages] == ["Go", "Thinking"]


def test_work_that_keeps_failing_is_set_aside_until_it_is_woken(client):
    session = client.new_session(GO)
    for tries in range(1, 6):
        client.release(claim := client.claim(0))
        assert claim.tries == tries
    aside = client.session(session)
    assert (aside.status, aside.set_aside, client.claim(0)) == ("manual_recovery", True, None)
    client.post(session)
    for _ in range(7):  # A step that hands off is no failure.
        claim = client.claim()
        assert claim.tries == 1
        client.hand_off(claim, ToolCall("fx__echo"))


def test_a_revocation_ends_a_workers_wait(desk):
    with Client(desk.url, desk.token("idle")) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.claim, 60)
        client.tools()
        desk.ask(RevokeToken("idle"))
        with pytest.raises(Refusal, match="unauthorized"):
            waiting.result(20)


async def test_a_worker_that_has_left_claims_nothing(desk, token):
    async with AsyncClient(desk.url, token) as client:
        await client.tools()
        with trio.move_on_after(0.2):
            await client.claim(60)
        request = (
            f"POST /v1/claims HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {token}\r\nContent-Length: 12\r\n\r\n"
        )
        async with await trio.open_tcp_stream("127.0.0.1", int(desk.url.rpartition(":")[2])) as stream:
            await stream.send_all(request.encode() + b'{"wait": 60}')
            await stream.send_eof()
            while await stream.receive_some():
                pass
        await client.tools()
        await client.new_session(GO)
        assert (await client.claim(20)).tries == 1
