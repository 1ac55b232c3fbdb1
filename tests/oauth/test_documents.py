"""Clients' metadata documents. Every name here resolves to this module's own server, and to nothing else."""

import json
import socket
import ssl
import sys
import threading
from types import SimpleNamespace

import pytest
import trio
import trustme

from gatepost.daemon.hub import public_web
from gatepost.daemon.hub.public_web import check_addresses, is_public
from gatepost.daemon.hub.web.oauth.documents import LARGEST_DOCUMENT, fetch_client
from gatepost.protocol.errors import Refusal
from tests.oauth.flow import REDIRECT, Flow, signed_in
from tests.support.loopback_http import reply, serving
from tests.support.stack import Stack

PRIVATE = """
    0.0.0.0 10.1.2.3 100.64.0.1 100.100.100.200 127.0.0.1 127.9.9.9 168.63.129.16 169.254.169.254 172.16.0.1
    192.0.0.9 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::7f00:1 ::ffff:127.0.0.1 ::ffff:8.8.8.8 64:ff9b::a00:1 2001::1 2001:db8::1 2002:a00:1:: fc00::1
    fd00:ec2::254 fe80::1 fe80::1%lo fec0::1 ff0e::1
"""

TAKES_LOOPBACK_FOR_PUBLIC = f"""#!{sys.executable}
from gatepost.daemon.admin.cli import main
from gatepost.daemon.hub import public_web
public_web.is_public = "127.0.0.1".__eq__
main()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("client.test", "127.0.0.1").configure_cert(tls)
    site = SimpleNamespace(asked=[], authority=tmp_path_factory.mktemp("ca") / "ca.pem", over=threading.Event())
    authority.cert_pem.write_to_path(site.authority)

    def answer(handler):
        site.asked.append(handler.path)
        document = {"client_id": f"https://{handler.headers['Host']}{handler.path}", "redirect_uris": [REDIRECT]}
        document |= {
            "/other": {"client_id": "https://other.test/client"},
            "/large": {"padding": "x" * LARGEST_DOCUMENT},
            "/secret": {"token_endpoint_auth_method": "client_secret_basic"},
            "/script": {"redirect_uris": ["javascript://x"]},
        }.get(handler.path, {"client_name": "Published"})
        if handler.path == "/moved":
            reply(handler, status=302, Location="/client")
        elif handler.path == "/slow":
            site.over.wait()
        else:
            reply(handler, b"<html>" if handler.path == "/page" else b"\xef\xbb\xbf" + json.dumps(document).encode())

    with serving(answer, tls) as site.port:
        yield site
        site.over.set()


@pytest.fixture
async def lookups(site, monkeypatch):
    names = []

    class Resolver:
        async def getaddrinfo(self, host, port, *_):
            names.append(host)
            return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", site.port))]

    trio.socket.set_custom_hostname_resolver(Resolver())
    monkeypatch.setenv("SSL_CERT_FILE", str(site.authority))
    site.asked.clear()
    return names


@pytest.fixture
def as_if_public(lookups, monkeypatch):
    monkeypatch.setattr(public_web, "is_public", "127.0.0.1".__eq__)


def test_only_public_addresses_pass():
    assert [address for address in PRIVATE.split() if is_public(address)] == []
    check_addresses("host", ["8.8.8.8", "172.32.0.1", "2606:4700::1111"])
    with pytest.raises(Refusal, match="not a public address"):
        check_addresses("host", ["8.8.8.8", "10.0.0.1"])


@pytest.mark.parametrize("host", ["client.test", "127.0.0.1", "localhost"])
async def test_a_name_that_resolves_to_a_private_address_is_not_fetched(site, lookups, host):
    with pytest.raises(Refusal, match="not a public address"):
        await fetch_client(f"https://{host}:{site.port}/client")
    assert site.asked == []


async def test_a_name_is_resolved_once_and_its_certificate_is_checked(site, lookups, as_if_public):
    client = await fetch_client(f"https://client.test:{site.port}/client")
    assert (client.name, client.redirect_uris, lookups) == ("Published", (REDIRECT,), [b"client.test"])
    with pytest.raises(Refusal, match="certificate"):
        await fetch_client(f"https://impostor.test:{site.port}/client")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/moved", "no redirect"),
        ("/other", "another client_id"),
        ("/large", "larger than"),
        ("/secret", "token_endpoint_auth_method"),
        ("/script", "cannot be a redirect URI"),
        ("/page", "malformed"),
    ],
)
async def test_a_bad_document_is_refused(site, as_if_public, path, cause):
    with pytest.raises(Refusal, match=cause):
        await fetch_client(f"https://client.test:{site.port}{path}")
    assert site.asked == [path]


async def test_a_slow_document_is_given_up(site, as_if_public, mock_clock):
    async def pass_time():
        while not site.asked:
            await trio.to_thread.run_sync(site.over.wait, 0.005)
        mock_clock.jump(5)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pass_time)
        with pytest.raises(Refusal, match="within 5 s"):
            await fetch_client(f"https://client.test:{site.port}/slow")


@pytest.mark.parametrize(
    "form", ["{}", "{}/", "{}/a/../b", "{}/a/%2e/b", "{}/a#b", "u:p@{}/a", "{}/é", "{}/a\n", "[{}/a"]
)
async def test_a_bad_address_is_not_even_resolved(site, lookups, form):
    with pytest.raises(Refusal):
        await fetch_client("https://" + form.format(f"client.test:{site.port}"))
    assert lookups == []


def test_a_hub_refuses_a_document_on_loopback(site, shared_hub):
    stack = SimpleNamespace(url=shared_hub.daemons[0].url, ask=lambda request: shared_hub.ask("hub", request, "reader"))
    site.asked.clear()
    response = Flow(stack, signed_in(stack), f"https://127.0.0.1:{site.port}/client").page()
    assert response.status_code == 403 and "not a public address" in response.text and site.asked == []


def test_a_client_with_a_document_connects_and_only_an_owner_causes_the_fetch(site, machines, postgres, tmp_path):
    (program := tmp_path / "gatepost").write_text(TAKES_LOOPBACK_FOR_PUBLIC)
    program.chmod(0o755)
    env = {"GATEPOST_DATABASE": postgres.new_database(), "SSL_CERT_FILE": str(site.authority)}
    (host := machines(env=env, program=program)).start("hub")
    stack = Stack(machines, host, "me")
    flow = Flow(stack, signed_in(stack), f"https://127.0.0.1:{site.port}/client")
    site.asked.clear()
    assert flow.http.get(flow.path(), headers={"Gatepost-Page-Key": "x"}).status_code == 401 and site.asked == []
    assert f"is published by 127.0.0.1:{site.port}" in flow.page().text
    assert flow.status(flow.refresh(flow.connect()).json()) == 200
