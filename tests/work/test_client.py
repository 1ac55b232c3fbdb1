import asyncio
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost import AsyncClient, Client, Code, Refusal
from gatepost.daemon.dial import open_websocket
from gatepost.protocol.frames import CHUNK_BYTES, MAX_MESSAGE_BYTES
from gatepost.protocol.multiplex import Assembler, Outbox, Piece
from gatepost.protocol.requests.tokens import RevokeToken
from tests.support.owner import approve
from tests.support.relay import Relay
from tests.support.stack import wait_until

MIB = 1 << 20
TEXTS = [str(n) for n in range(100)]


def test_the_manuals_agent_and_plugin_run_as_printed(desk, token):
    manual = (Path(__file__).parents[2] / "docs/work-api.md").read_text()
    plugin, agent, *_ = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    printed = re.search(r'python agent.py "(.*?)"\n(.*?)```', manual, re.DOTALL)
    (desk.files / "words.py").write_text(plugin)
    desk.device.cli("plugin", "add", "words", "--yes", "--", sys.executable, desk.files / "words.py")
    env = desk.device.env | {"GATEPOST_URL": desk.url, "GATEPOST_TOKEN": token}
    done = subprocess.run([sys.executable, "-c", agent, printed[1]], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (printed[2], "")


def test_the_files_plugin_exports_any_file_as_an_artifact(desk, client, tmp_path):
    (tmp_path / "scan.bin").write_bytes(data := bytes(range(256)) * 4096)
    desk.device.cli("plugin", "add", "files", "--yes", "--builtin", "files", "--set", f"root={tmp_path}")
    call = client.call("files__export", {"path": "scan.bin"})
    assert client.artifact(call, "file") == data
    desk.sql("UPDATE artifacts SET data = 'damaged' WHERE call = %s", call.id)
    with pytest.raises(Refusal, match="not the one that the result refers to"):
        client.artifact(call, "file")


def test_threads_asyncio_and_trio_each_get_their_own_answers(desk, token, client):
    shared = AsyncClient(desk.url, token)

    async def echo(text):
        return (await shared.call("fx__echo", {"text": text})).text

    async def under_asyncio():
        return await asyncio.gather(*map(echo, TEXTS))

    async def under_trio():
        async def check(text):
            answers[text] = await echo(text)

        answers = {}
        async with trio.open_nursery() as nursery:
            for text in TEXTS:
                nursery.start_soon(check, text)
        return [answers[text] for text in TEXTS]

    with ThreadPoolExecutor(16) as pool:
        loops = pool.submit(asyncio.run, under_asyncio()), pool.submit(trio.run, under_trio)
        assert list(pool.map(lambda text: client.call("fx__echo", {"text": text}).text, TEXTS)) == TEXTS
        assert [loop.result() for loop in loops] == [TEXTS, TEXTS]


def test_a_write_is_waited_for_through_its_approval(desk, client):
    call = client.call("fx__write", {"value": 10**30})
    assert (call.state, call.result, client.wait(call, 0.01).ended) == ("awaiting_approval", None, False)
    approve(desk, call.id)
    assert client.wait(call).result["structuredContent"] == {"wrote": 10**30}
    assert client.call("fx__write", {"value": 10**30}).id != call.id  # Its result was had, so this is a new intent.


def test_arguments_pass_up_to_the_limit_and_more_is_refused_without_harm(client):
    assert client.call("fx__answer", {"result": {"content": []}, "error": " " * (16 * MIB - 100)}).code == "tool_error"
    with pytest.raises(Refusal, match="max_argument_bytes"):
        client.call("fx__echo", {"text": "x" * 17 * MIB})
    with pytest.raises(Refusal, match="cannot be written as JSON"):
        client.call("fx__echo", {"text": object()})
    assert client.call("fx__blob", {"size": MIB, "unit": "é"}).text == "é" * (MIB // 2)


def test_a_revoked_token_stops_working_on_an_open_socket(desk):
    client = Client(desk.url, desk.token("doomed"))
    assert client.call("fx__echo").succeeded
    desk.ask(RevokeToken("doomed"))
    for attempt in (lambda: client.call("fx__echo", {"text": "too late"}), client.tools, client.new_session):
        with pytest.raises(Refusal, match="unauthorized"):
            attempt()
    assert {"text": "too late"} not in [entry["arguments"] for entry in desk.ledger("echo")]


@pytest.mark.parametrize("key", [None, "once"])
def test_a_lost_socket_resends_a_call_only_under_an_idempotency_key(desk, key):
    name = f"cut-{key}"
    recorded = "SELECT c.id FROM calls c JOIN tokens t ON t.id = c.token WHERE t.name = %s"
    with Relay(desk.url) as relay, Client(relay.url, desk.token(name)) as client, ThreadPoolExecutor() as pool:
        client.tools()
        relay.freeze(to_hub=False)
        calling = pool.submit(client.call, "fx__write", key=key)
        [row] = wait_until(lambda: desk.sql(recorded, name))
        relay.cut()
        if key:
            assert calling.result().id == row["id"]
        else:
            with pytest.raises(Refusal, match=r"uncertain: .* not sent again"):
                calling.result()
        assert desk.sql(recorded, name) == [row]
        assert client.call("fx__echo").succeeded


def test_a_client_outlasts_its_hubs_restart_and_does_not_hold_it_up(make_stack):
    stack = make_stack(env={"GATEPOST_DRAIN_SECONDS": "600"})
    with Client(stack.url, stack.token()) as client, ThreadPoolExecutor() as pool:
        session = client.new_session()
        waiting = pool.submit(client.claim, 200)
        client.tools()
        assert stack.hub.stop() == 0
        with pytest.raises(Refusal, match="transport"):
            waiting.result()
        with pytest.raises(Refusal, match="transport"):  # Nothing was sent, so there is no doubt.
            client.call("fx__write")
        stack.hub.start()
        assert client.session(session) == session


def test_closing_a_client_ends_its_waits_and_its_thread(desk, token):
    before = set(threading.enumerate())
    client = Client(desk.url + "/mcp", token)
    client.tools()
    [thread] = set(threading.enumerate()) - before
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.claim, 200)
        client.close()
        with pytest.raises(Refusal, match="closed"):
            waiting.result()
    thread.join(30)
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("http://hub.invalid", "gpa_x", "not encrypted"),
        ("", "gpa_x", "has no url"),
        ("http://[::1]", "a\nb", "holds"),
    ],
)
def test_a_client_refuses_a_bad_address_or_token_before_it_connects(url, token, cause):
    with pytest.raises(Refusal, match=cause):
        Client(url, token)


def test_a_refusal_can_cross_to_another_process():
    refusal = Refusal(Code.FENCED, "Cause.", "Remedy.")
    assert pickle.loads(pickle.dumps(refusal)).problem == refusal.problem


def test_the_package_is_light_and_its_client_needs_no_hub():
    script = """import sys, gatepost
assert not {"trio", "msgspec"} & set(sys.modules)
gatepost.Client
assert not {"gatepost.daemon.hub", "psycopg", "quart"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_a_malformed_message_closes_its_socket(desk, token):
    url, headers = f"ws{desk.url[4:]}/v1/socket", [("Authorization", f"Bearer {token}")]
    with pytest.raises(Refusal, match="1002"):
        async with open_websocket(url, headers=headers, max_message_size=MAX_MESSAGE_BYTES) as socket:
            await socket.send_message(b"nonsense")
            await socket.get_message()


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from([0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES, 5 * CHUNK_BYTES]), max_size=12))
def test_any_bodies_cross_once_in_messages_under_the_cap_and_small_ones_go_first(sizes):
    outbox, assembler, arrived = Outbox(), Assembler(3 * CHUNK_BYTES), []
    for number, size in enumerate(sizes):
        outbox.put(Piece(number, "POST /", bytes([number]) * size))
    while outbox:
        message = outbox.take()
        assert len(message) <= MAX_MESSAGE_BYTES
        arrived += [(number, body) for number, _, body in assembler.feed(message)]
    assert sorted(arrived) == [
        (n, bytes([n]) * size if size <= 3 * CHUNK_BYTES else None) for n, size in enumerate(sizes)
    ]
    if CHUNK_BYTES not in sizes:
        assert [sizes[number] > 1 for number, _ in arrived] == sorted(size > 1 for size in sizes)
