"""Both ends of an admin socket, with a handler of the test's own."""

import os
import socket
import stat
from functools import partial

import pytest
import trio

from gatepost.daemon.admin import client, wire
from gatepost.daemon.admin.server import serve_admin
from gatepost.daemon.home import Home
from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order, Request


class Echo(Request, frozen=True):
    text: str = ""


class Served:
    def __init__(self, home):
        self.home, self.seen, self.release, self.finished = home, [], trio.Event(), trio.Event()

    async def handle(self, owner, order, progress):
        self.seen.append((owner, order.operation))
        if b"fault" in order.body:
            raise KeyError("a secret")
        if b"slow" in order.body:
            progress("one")
            await self.release.wait()
            self.finished.set()
        return order.body

    async def ask(self, text="", **options):
        return await trio.to_thread.run_sync(partial(client.ask, self.home, "hub", Echo(text), **options))

    @property
    def address(self):
        return wire.ADDRESS.decode(wire.address_file(self.home, "hub").read_bytes())

    async def send_raw(self, data):
        async with await trio.open_unix_socket(self.address.socket) as stream:
            await stream.send_all(data)
            await stream.send_eof()
            return wire.RESPONSE.decode((await stream.receive_some())[wire.LENGTH.size :]).problem


@pytest.fixture
async def served(tmp_path, nursery):
    served = Served(Home(tmp_path / ("long" * 40), "stable"))
    await nursery.start(serve_admin, served.home, "hub", served.handle)
    return served


def sized(data):
    return wire.LENGTH.pack(len(data)) + data


async def test_an_order_arrives_with_its_owner_and_large_bodies_are_whole(served):
    assert await served.ask("x" * 3_000_000, owner="ada") == b'{"text":"%s"}' % (b"x" * 3_000_000)
    assert served.seen == [("ada", "Echo")]


async def test_progress_comes_before_the_answer(served):
    steps = []

    def note(text):
        steps.append(text)
        trio.from_thread.run_sync(served.release.set)

    assert await served.ask("slow", progress=note) == b'{"text":"slow"}'
    assert steps == ["one"]


async def test_the_folder_and_the_token_are_private(served):
    assert stat.S_IMODE(os.stat(os.path.dirname(served.address.socket)).st_mode) == 0o700
    assert stat.S_IMODE(wire.address_file(served.home, "hub").stat().st_mode) == 0o600


async def test_the_right_uid_is_not_enough(served):
    petition = wire.framed(wire.Petition("me", Order.of(Echo())))
    assert (await served.send_raw(bytes(wire.TOKEN_BYTES) + petition)).code is Code.UNAUTHORIZED
    assert served.seen == []


async def test_the_right_token_is_not_enough(served, monkeypatch):
    monkeypatch.setattr(wire, "peer_uid", lambda credentials: os.getuid() + 1)
    petition = wire.framed(wire.Petition("me", Order.of(Echo())))
    assert (await served.send_raw(served.address.token + petition)).code is Code.UNAUTHORIZED
    with pytest.raises(Refusal, match="Another user is listening"):
        await served.ask()
    assert served.seen == []


def test_the_peer_uid_is_read():
    left, right = socket.socketpair()
    with left, right:
        assert wire.peer_uid(left.getsockopt(*wire.PEER_OPTION)) == os.getuid()


async def test_malformed_input_gets_an_error_and_disturbs_nobody(served):
    token, order = served.address.token, {"operation": "Echo", "body": b"{}"}
    async with await trio.open_unix_socket(served.address.socket):  # One that connects and says nothing.
        for data, code in [
            (b"", Code.PROTOCOL),
            (token + b"\xff\xff\xff\xff", Code.TOO_LARGE),
            (token + sized(b"abc")[:-1], Code.PROTOCOL),
            (token + sized(b"\xc1\xc1"), Code.PROTOCOL),
            (token + sized(b"\x91" * 50_000), Code.PROTOCOL),
            (token + sized(to_msgpack({"owner": "me", "order": order, "more": 1})), Code.PROTOCOL),
            (token + sized(to_msgpack({"owner": "a\0b", "order": order})), Code.PROTOCOL),
        ]:
            assert (await served.send_raw(data)).code is code
        assert served.seen == []
        assert await served.ask() == b'{"text":""}'


async def test_a_request_past_the_limit_is_told_so(served):
    with pytest.raises(Refusal) as refused:
        await served.ask("x" * wire.MAX_PETITION_BYTES)
    assert refused.value.code is Code.TOO_LARGE


async def test_a_fault_stays_in_the_daemon(served):
    with pytest.raises(Refusal) as refused:
        await served.ask("fault")
    assert refused.value.code is Code.INTERNAL and "secret" not in refused.value.message
    assert await served.ask()


async def test_an_operation_outlives_its_client(served):
    def hang_up(text):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        await served.ask("slow", progress=hang_up)
    served.release.set()
    with trio.fail_after(30):
        await served.finished.wait()
    assert await served.ask()
