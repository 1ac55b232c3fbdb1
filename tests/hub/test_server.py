"""The HTTP server, and each input that hypercorn mishandles without the guard."""

import ssl

import httpx
import pytest
import trio
import trio.testing
import trustme
from trio_websocket import open_websocket
from wsproto.frame_protocol import FrameProtocol

from gatepost.daemon.hub.server import bind, serve_http
from gatepost.protocol.errors import Code, Refusal
from tests.hub.served import LIMIT, Site, client, serving, still_serves, until_closed, upgrade

FRAMES = FrameProtocol(client=True, extensions=[])


@pytest.mark.parametrize(
    "request_",
    [
        upgrade(extra=b"Sec-WebSocket-Protocol: \xff\r\n"),
        upgrade().replace(b"Version: 13", b"Version: 7"),
        b"GET / HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n",
        b"\x16\x03\x01 not http\r\n\r\n",
    ],
    ids=["non-ascii subprotocol", "old websocket", "negative length", "not http"],
)
async def test_a_malformed_request_gets_400_and_disturbs_nobody(request_):
    async with serving() as site:
        assert (await until_closed(await site.dial(request_))).startswith(b"HTTP/1.1 400")
        assert await still_serves(site)


async def test_a_malformed_h2c_upgrade_is_ignored():
    async with serving() as site, client() as http:
        answer = await http.get(site.url, headers={"Upgrade": "h2c", "HTTP2-Settings": "!x", "Connection": "Upgrade"})
        assert (answer.http_version, answer.text) == ("HTTP/1.1", "ok")


@pytest.mark.parametrize("next_message", ["text", b"more"])
async def test_nothing_is_read_after_an_oversized_message(next_message):
    async with serving() as site:
        stream = await site.dial(upgrade())
        await stream.receive_some()
        await stream.send_all(FRAMES.send_data(bytes(LIMIT + 1)))
        assert await stream.receive_some() == b"\x88\x02" + (1009).to_bytes(2)
        await stream.send_all(FRAMES.send_data(next_message))
        assert await until_closed(stream) == b""
        await site.left.wait()
        assert site.messages == []
        assert await still_serves(site)


async def test_compression_is_never_negotiated():
    async with serving() as site:
        async with await site.dial(upgrade(extra=b"Sec-WebSocket-Extensions: permessage-deflate\r\n")) as stream:
            answer = await stream.receive_some()
        assert answer.startswith(b"HTTP/1.1 101")
        assert b"deflate" not in answer


@pytest.mark.parametrize(("handler_waits", "stall"), [(b"0.2", 60), (b"60", 0.2)], ids=["its timeout", "ours"])
async def test_a_peer_that_stops_reading_holds_neither_a_handler_nor_the_stop(handler_waits, stall):
    async with serving(drain=0.1, stall=stall) as site:
        stream = await site.dial(upgrade(b"/flood?" + handler_waits))
        await site.left.wait()
    assert site.open_sockets() == []
    await stream.aclose()


async def test_a_handler_that_leaves_messages_unread_leaks_no_socket():
    async with serving() as site:
        stream = await site.dial(upgrade(b"/unread"))
        await stream.receive_some()
        await stream.send_all(FRAMES.send_data(b"x") * 100)
        await trio.testing.wait_all_tasks_blocked(0.05)
        site.release.set()
        await until_closed(stream)
        while site.open_sockets():
            await trio.sleep(0.01)


@pytest.mark.parametrize(
    "start", [b"", b"GET / HTTP/1.1\r\nHo", b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nab"]
)
async def test_a_request_that_never_ends_is_dropped_quietly(start):
    async with serving(head=0.1, stall=0.1) as site:
        assert await until_closed(await site.dial(start)) == b""
    assert site.logs == []


async def test_long_polls_and_quiet_websockets_outlast_every_deadline():
    async with serving(head=0.5, stall=0.5, idle=0.5) as site:
        poll = await site.dial(b"POST /wait HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nhi")
        async with open_websocket("127.0.0.1", site.port, "/", use_ssl=False) as websocket:
            await until_closed(await site.dial(b""))
            site.release.set()
            assert (await until_closed(poll)).endswith(b"hi")
            await websocket.send_message(bytes(LIMIT))
            assert await websocket.get_message() == bytes(LIMIT)


async def test_one_connection_serves_any_number_of_requests_even_pipelined_and_half_closed():
    async with serving() as site:
        stream = await site.dial(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" * 1100)
        await stream.send_eof()
        assert (await until_closed(stream)).count(b"HTTP/1.1 200") == 1100


async def test_a_body_past_the_limit_is_refused_by_name():
    async def undeclared():
        for _ in range(3):
            yield bytes(LIMIT // 2)

    async with serving() as site, client() as http:
        for content in (bytes(LIMIT + 1), bytes(8 << 20), undeclared()):
            answer = await http.post(site.url, content=content)
            assert (answer.status_code, answer.json()["code"]) == (413, "too_large")
            assert "max_body (1000 bytes)" in answer.json()["message"]
            assert (await http.post(site.url, content=bytes(LIMIT))).content == bytes(LIMIT)


async def test_a_failing_handler_gives_500_and_a_log_line():
    async with serving() as site, client() as http:
        assert (await http.get(site.url + "/fail")).status_code == 500
        assert [line["log_level"] for line in site.logs] == ["error"]


async def test_stopping_closes_the_port_and_idle_connections_and_finishes_requests():
    async with serving() as site:
        idle = await site.dial(b"")
        busy = await site.dial(b"GET /wait HTTP/1.1\r\nHost: x\r\n\r\n")
        await site.entered.wait()
        site.stopping.set()
        assert await until_closed(idle) == b""
        with pytest.raises(OSError, match="connect"):
            await site.dial(b"")
        assert site.lifespan == ["lifespan.startup"]
        site.release.set()
        answer = await until_closed(busy)
        assert b"connection: close" in answer.lower()
        assert answer.endswith(b"ok")
    assert site.lifespan == ["lifespan.startup", "lifespan.shutdown"]


async def test_tls_serves_and_a_bad_key_is_named(tmp_path):
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    issued, tls = authority.issue_cert("127.0.0.1"), (tmp_path / "cert.pem", tmp_path / "key.pem")
    issued.cert_chain_pems[0].write_to_path(tls[0])
    issued.private_key_pem.write_to_path(tls[1])
    async with serving(tls) as site, client(verify=trust) as http:
        with pytest.raises(httpx.TransportError):
            await http.get(site.url)
        assert (await http.post(site.url.replace("http", "https"), content=bytes(4 << 20))).status_code == 413
        assert (await http.get(site.url.replace("http", "https"))).text == "ok"
        async with open_websocket("127.0.0.1", site.port, "/", use_ssl=trust) as websocket:
            await websocket.send_message("é")
            assert await websocket.get_message() == "é"
    assert site.logs == []
    authority.private_key_pem.write_to_path(tls[1])
    with pytest.raises(Refusal, match=r"key\.pem cannot be used"):
        await serve_http(
            Site(), bind("127.0.0.1", 0), tls=tls, max_websocket_message=1, stopping=trio.Event(), drain_seconds=0
        )


def test_a_port_that_cannot_be_had_is_named():
    with bind("127.0.0.1", 0) as taken:
        for port, code in [(taken.getsockname()[1], Code.ALREADY_RUNNING), (70000, Code.SETTING_INVALID)]:
            with pytest.raises(Refusal, match=str(port)) as raised:
                bind("127.0.0.1", port)
            assert raised.value.code is code
