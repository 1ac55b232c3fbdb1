"""The manual's paths to two pods: with the files in conf/ and a real Caddy, and with flags alone."""

import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import trustme

from gatepost.protocol.requests.keeping import Confirm
from tests.support.agent import Agent
from tests.support.outside import program
from tests.support.pods import Redis
from tests.support.stack import Stack, wait_until

CONF = Path(__file__).resolve().parents[2] / "conf"
OFFLINE = "{\n\tadmin off\n\tauto_https off\n\tdefault_bind 127.0.0.1\n}\n"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def caddy(folder, port, upstreams):
    """The example, on loopback and with a certificate of the test's own."""
    text = (CONF / "Caddyfile").read_text()
    site = f"https://localhost:{port} {{\n\ttls {folder}/site.pem {folder}/site.pem"
    assert "\nhub.example.com {" in text and "\tto 127.0.0.1:8471" in text
    text = text.replace("hub.example.com {", site)
    text = text.replace("\tto 127.0.0.1:8471", "\tto " + " ".join(f"127.0.0.1:{each}" for each in upstreams))
    (folder / "Caddyfile").write_text(OFFLINE + text)
    with subprocess.Popen([program("caddy"), "run"], cwd=folder, env={"HOME": str(folder)}) as process:
        try:
            wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
            yield
        finally:
            process.kill()


def certify(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")


def configure(host, example):
    host.home.root.mkdir(exist_ok=True)
    shutil.copy(CONF / example, host.home.root / "gatepost.toml")


def echoes(agent, text):
    """Until its next health check, an older Caddy answers 502 for a pod that has gone."""
    status, body = agent.rpc("tools/call", {"name": "fx__echo", "arguments": {"text": text}})
    return status == 200 and body["result"]["content"][0]["text"] == text


def test_from_one_hub_behind_caddy_to_two_pods(machines, postgres, tmp_path):
    certify(tmp_path)
    port, *ports = free_ports(3)
    url = f"https://localhost:{port}"
    first, second = (machines(env={"GATEPOST_PUBLIC_URL": url}) for _ in ports)

    with caddy(tmp_path, port, ports), Redis() as redis:
        configure(first, "hub.toml")
        hub = first.start("hub", "--port", ports[0])
        stack = Stack(machines, first, "me", {"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
        stack.add_fixture()
        agent = Agent(url, stack.token(), tls=ssl.create_default_context(cafile=tmp_path / "ca.pem"))
        assert agent.call("fx__echo", text="one hub").text == "one hub"
        assert agent.http("GET", "/metrics").status == 404

        first.cli("backup", "hub.zip")
        hub.stop()
        shared = {
            "DATABASE": postgres.new_database(),
            "REDIS": redis.url,
            "KEYS": tmp_path / "keys",
            "HOST": "127.0.0.1",
        }
        for host in first, second:
            configure(host, "pod.toml")
            host.env |= {f"GATEPOST_{name}": str(value) for name, value in shared.items()}
        first.cli("restore", "hub.zip", "--yes")
        for pod in [hub.spawn(), second.spawn("hub", "--port", ports[1])]:
            pod.wait_ready()
        stack.ask(Confirm())
        stack.device.wait_connected()
        wait_until(lambda: echoes(agent, "two pods") and redis.published())

        [holder] = stack.sql("SELECT pod FROM devices")
        next(pod for pod in (hub, second.daemons[0]) if holder["pod"] in pod.log).kill()
        wait_until(lambda: echoes(agent, "one left"))
        assert stack.sql("SELECT pod FROM devices") != [holder]


def test_pods_given_flags_alone_meet_at_a_redis_with_tls_and_an_awkward_password(machines, postgres, tmp_path):
    certify(tmp_path)
    (port,), site, password = free_ports(1), tmp_path / "site.pem", "p@ss/w:rd%41+é"
    tls = "--tls-port", port, "--tls-cert-file", site, "--tls-key-file", site, "--tls-auth-clients", "no"
    with Redis("--bind", "127.0.0.1", *tls, "--user", "pod", "on", f">{password}", "+@all", "&*") as redis:
        shared = "--database", postgres.new_database(), "--keys", tmp_path / "keys"

        def pod(name, trusting=True):
            host = machines(env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")} if trusting else {})
            return host, host.spawn("hub", *shared, "--redis", f"rediss://pod:{quote(password, '')}@{name}:{port}")

        hosts, hubs = zip(pod("localhost"), pod("localhost"), pod("127.0.0.1"), pod("localhost", False), strict=True)
        checks = [Agent(hub.wait_ready().url, "").http("GET", "/readyz").body["checks"] for hub in hubs]
        assert [found["redis"] for found in checks] == [True, True, False, False]
        wait_until(lambda: all("certificate verify failed" in hub.log for hub in hubs[2:]))

        stack = Stack(machines, hosts[0], "me")
        stack.add_fixture()
        assert Agent(hubs[1].url, stack.token()).call("fx__echo", text="across").text == "across"
        assert redis.published()
