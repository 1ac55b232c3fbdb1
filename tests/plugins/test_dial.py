import base64
import socket
import ssl
from functools import partial

import pytest
import trio
import trustme
from trio_websocket import ConnectionClosed, serve_websocket

from gatepost.daemon import dial
from gatepost.protocol.errors import Code, Refusal

connect = partial(dial.open_websocket, max_message_size=2 << 20)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "hub.test").configure_cert(context)
    return context


async def echo(request):
    connection = await request.accept()
    try:
        await connection.send_message(f"{request.path} {dict(request.headers).get(b'x-ticket')}")
        while True:
            await connection.send_message(await connection.get_message() * 2)
    except ConnectionClosed:
        pass


async def serve(nursery, handler=echo, tls=None):
    return (await nursery.start(serve_websocket, handler, "127.0.0.1", 0, tls)).port


async def serve_raw(nursery, handler):
    listeners = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
    return listeners[0].socket.getsockname()[1]


async def refusal_of(url):
    with pytest.raises(Refusal) as caught:
        async with connect(url) as connection:
            await connection.get_message()
    return caught.value


async def test_messages_headers_and_the_size_limit(nursery):
    port = await serve(nursery)
    with pytest.raises(Refusal, match="maximum message size") as caught:
        async with connect(f"ws://127.0.0.1:{port}/a?b=1", headers=[("X-Ticket", "t")]) as connection:
            assert await connection.get_message() == "/a?b=1 b't'"
            await connection.send_message(b"x" * 1_000_000)
            assert len(await connection.get_message()) == 2_000_000
            async with dial.open_websocket(f"ws://127.0.0.1:{port}", max_message_size=3) as small:
                await small.get_message()
    assert caught.value.code == Code.PROTOCOL


async def test_a_private_authority_is_refused_by_name_until_trusted(nursery, tls, tmp_path, monkeypatch):
    url = f"wss://127.0.0.1:{await serve(nursery, tls=tls)}/?ticket=secret"
    refusal = await refusal_of(url)
    assert refusal.code == Code.TRANSPORT and "certificate" in refusal.message and "secret" not in refusal.message
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with connect(url) as connection:
        assert "ticket" in await connection.get_message()


async def test_a_proxy_with_credentials(nursery, tls, tmp_path, monkeypatch):
    port = await serve(nursery, tls=tls)

    async def pump(source, sink):
        try:
            async for data in source:
                await sink.send_all(data)
        except trio.BrokenResourceError:
            pass

    async def proxy(client):
        request = await client.receive_some()
        assert request.startswith(b"CONNECT hub.test:443 ")
        if base64.b64encode(b"me:p@ss") not in request:
            await client.send_all(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            return
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        async with await trio.open_tcp_stream("127.0.0.1", port) as upstream, trio.open_nursery() as pumps:
            pumps.start_soon(pump, client, upstream)
            pumps.start_soon(pump, upstream, client)

    address = f"127.0.0.1:{await serve_raw(nursery, proxy)}"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
    async with connect("wss://hub.test/link") as connection:
        assert await connection.get_message() == "/link None"
    monkeypatch.setenv("HTTPS_PROXY", f"me:wrong@{address}")
    refusal = await refusal_of("wss://hub.test/link")
    assert "407" in refusal.message and "wrong" not in refusal.message
    async with connect(f"wss://127.0.0.1:{port}/direct") as connection:
        assert await connection.get_message() == "/direct None"


PROBLEM = b'{"code":"device_revoked","message":"Gone."}'


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (b"", Code.TRANSPORT),
        (b"HTTP/1.1 502 Bad\r\nContent-Length: 2\r\n\r\nno", Code.TRANSPORT),
        (b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n", Code.PROTOCOL),
        (b"HTTP/1.1 403 No\r\nContent-Length: %d\r\n\r\n%s" % (len(PROBLEM), PROBLEM), Code.DEVICE_REVOKED),
        (b"HTTP/1.1 101 Yes\r\nConnection: \xff\r\n\r\n", Code.PROTOCOL),
        (b"HTTP/1.1 101 Yes\r\n\r\n", Code.PROTOCOL),
        (b"SSH-2.0\r\n\r\n", Code.PROTOCOL),
    ],
)
async def test_a_failed_handshake_is_a_prompt_refusal(nursery, answer, code):
    async def reply(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    refusal = await refusal_of(f"ws://127.0.0.1:{await serve_raw(nursery, reply)}")
    assert refusal.code == code and "within" not in refusal.message


async def test_silence_a_closed_port_and_bad_addresses(nursery, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in (await refusal_of(f"ws://127.0.0.1:{closed.getsockname()[1]}")).message
    assert "not a valid" in (await refusal_of("ws://127.0.0.1:99999")).message
    assert "needs TLS" in (await refusal_of("ws://hub.test")).message
    monkeypatch.setattr(dial, "CONNECT_SECONDS", 0.05)
    port = await serve_raw(nursery, lambda _: trio.Event().wait())
    assert "did not answer" in (await refusal_of(f"ws://127.0.0.1:{port}")).message


async def test_leaving_a_dead_peer_is_quick_and_the_bodys_error_is_bare(nursery):
    async def deaf(request):
        connection = await request.accept()
        await connection.get_message()
        await trio.sleep_forever()

    async def fail():
        raise KeyError("mine")

    url = f"ws://127.0.0.1:{await serve(nursery, deaf)}"
    with trio.fail_after(10):
        async with connect(url) as connection:
            for _ in range(4):  # Unread messages stop the peer's reader, so it never sees the goodbye.
                await connection.send_message("x")
    with pytest.raises(KeyError, match="mine"):
        async with connect(url), trio.open_nursery() as tasks:
            tasks.start_soon(fail)
