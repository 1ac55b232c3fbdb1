import os
import select
import socket
import ssl

import httpx
import pytest
import trustme

from gatepost.daemon.outbound import http_client, proxy_for, tls_context, transport_refusal
from gatepost.protocol.errors import Code, Refusal
from tests.support.loopback_http import reply, serving


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT"):
            monkeypatch.delenv(name)


@pytest.fixture
def site(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "hub.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(lambda handler: reply(handler, b"hello"), context) as port:
        yield port


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("https://hub.test", "", True),
        ("wss://hub.test/link", "", True),
        ("http://hub.test", "", False),
        ("https://a.hub.test", "other.test, .HUB.test", False),
        ("https://hub.test", "*.hub.test", False),
        ("https://github.test", "hub.test", True),
        ("https://hub.test:8443", "hub.test:8443", False),
        ("https://hub.test", "hub.test:8443", True),
        ("https://10.1.2.3", "fd00::/8,10.0.0.0/8", False),
        ("https://11.1.2.3", "10.0.0.0/8", True),
        ("https://hub.test", "*", False),
        ("https://localhost:1", "", False),
        ("https://127.0.0.2", "", False),
        ("wss://[::1]:1", "", False),
    ],
)
def test_the_proxy_is_chosen_by_the_environment(monkeypatch, url, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(url) == ("http://proxy.test:3128" if proxied else None)


async def test_a_bad_certificate_is_named_and_the_url_keeps_its_secrets(site):
    url = f"https://me:hunter2@127.0.0.1:{site}/hunter2?key=hunter2"
    async with http_client() as client:
        with pytest.raises(httpx.HTTPError) as caught:
            await client.get(url)
    refusal = transport_refusal(caught.value, url)
    assert refusal.code is Code.TRANSPORT
    assert refusal.message.startswith(f"The certificate of https://127.0.0.1:{site} is not trusted")
    assert "SSL_CERT_FILE" in refusal.remedy and "hunter2" not in refusal.message


async def test_a_private_authority_is_trusted_through_a_proxy(site, tmp_path, monkeypatch):
    asked = []

    def tunnel(handler):
        asked.append(handler.path)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", site)) as upstream:
            other = {upstream: handler.connection, handler.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(tunnel) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        async with http_client() as client:
            assert (await client.get("https://hub.test")).text == "hello"
            assert (await client.get(f"https://127.0.0.1:{site}")).text == "hello"
    assert asked == ["hub.test:443"]


def test_a_missing_certificate_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(Refusal, match=r"SSL_CERT_FILE .*missing"):
        tls_context()


async def test_a_port_past_the_last_does_not_wrap_round():
    with serving(reply) as port:
        async with http_client() as client:
            with pytest.raises(httpx.ConnectError, match="out of range"):
                await client.get(f"http://127.0.0.1:{port + 65536}")


@pytest.mark.parametrize("location", [":https://:\u2100[", "//xn--", "http:x"])
async def test_a_redirect_that_cannot_be_parsed_is_an_ordinary_http_error(location):
    with serving(lambda handler: reply(handler, status=302, Location=location.encode().decode("latin-1"))) as port:
        async with http_client() as client:
            with pytest.raises(httpx.RemoteProtocolError):
                await client.get(f"http://127.0.0.1:{port}")
