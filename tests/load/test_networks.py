"""A runner on a real network: behind a proxy with a private authority, and with a hub that is away for long."""

import ssl
from contextlib import asynccontextmanager
from itertools import pairwise

import structlog
import trio
import trustme

from gatepost.daemon.runner.enrolment import move_hub
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.status import Status
from tests.benchmarks.processes import free_port
from tests.support.agent import Agent
from tests.support.relay import Proxy
from tests.support.scripted_hub import DEVICE, ScriptedHub, until
from tests.support.stack import Stack, wait_until

SHORT_LOOPBACK = "127.1"  # It needs no name server, and is not one of the forms that are never proxied.


def test_a_device_enrols_and_links_through_a_proxy_with_a_private_authority(machines, postgres, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    issued = authority.issue_cert("hub.test", "127.0.0.1", SHORT_LOOPBACK)
    issued.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "hub.pem")
    host = machines(env={"GATEPOST_DATABASE": postgres.new_database()})
    host.start("hub", "--port", port, "--public-url", "https://hub.test", "--tls-cert", pem, "--tls-key", pem)

    with Proxy(direct := f"https://127.0.0.1:{port}") as proxy:
        env = {"HTTPS_PROXY": proxy.url, "https_proxy": proxy.url, "NO_PROXY": "other.test", "no_proxy": "other.test"}
        untrusting = machines(env=env).cli("enroll", host.ask("hub", Pair())["code"], "--name", "x", status=1)
        assert "certificate of https://hub.test is not trusted" in untrusting["message"]

        stack = Stack(machines, host, "me", env | {"SSL_CERT_FILE": str(ca)})
        stack.add_fixture()
        agent = Agent(direct, stack.token(), tls=ssl.create_default_context(cafile=ca))
        assert agent.call("fx__echo", text="tunnelled").text == "tunnelled"
        assert proxy.asked == ["hub.test:443"] * 4  # Two enrolments, the lease and the link.

        move_hub(stack.device.home, f"https://{SHORT_LOOPBACK}:{port}")
        proxy.refusing = True
        proxy.cut()
        wait_until(lambda: stack.device.ask("runner", Status())["link"] == "transport")
        proxy.refusing = False
        stack.device.wait_connected()
        assert set(proxy.asked[4:]) == {f"{SHORT_LOOPBACK}:{port}"}

        stack.runner.stop()
        proxy.asked.clear()
        stack.runner.env = {"NO_PROXY": f"other.test,{SHORT_LOOPBACK}", "no_proxy": f"other.test,{SHORT_LOOPBACK}"}
        stack.runner.start()
        stack.device.wait_connected()
        assert proxy.asked == []


class AbsentHub(ScriptedHub):
    """While it is away, time runs as fast as the runner sleeps."""

    def __init__(self, folder, clock):
        super().__init__(folder)
        self._clock, self._back_at, self.attempts, self.back = clock, 0, [], trio.Event()
        clock.rate = 1

    def leave(self, seconds, code):
        self._code = code
        self._back_at, self.back = trio.current_time() + seconds, trio.Event()
        self.attempts.clear()
        self.cut()

    @asynccontextmanager
    async def _connect(self, trust, signer, enrolment, catalogue):
        self.attempts.append((trio.current_time(), enrolment.device, enrolment.generation, signer.public_key))
        if trio.current_time() < self._back_at:
            self._clock.autojump_threshold = 0
            raise Refusal(self._code)
        self._clock.autojump_threshold = float("inf")
        self.back.set()
        async with super()._connect(trust, signer, enrolment, catalogue) as connected:
            yield connected


async def test_a_runner_waits_for_an_absent_hub_with_capped_back_off_as_the_same_device(tmp_path, mock_clock):
    async with AbsentHub(tmp_path, mock_clock).running() as hub:
        with structlog.testing.capture_logs() as logs:
            hub.leave(600, Code.TRANSPORT)
            await hub.back.wait()
            await until(lambda: hub.runner.lease.link)
        assert (await hub.send(hub.frame())).outcome == "succeeded"

    pauses = [after[0] - before[0] for before, after in pairwise(hub.attempts)]
    assert sum(pauses) > 590 and sum(pauses[:3]) < 2.5 < min(pauses[10:]) and max(pauses) < 7
    assert len({round(pause, 1) for pause in pauses[10:]}) > 10  # So that a fleet does not return in step.
    assert {attempt[1:] for attempt in hub.attempts} == {(DEVICE, 1, hub.device_key.public_key)}
    assert [entry["event"] for entry in logs].count("no link") == 1


async def test_a_runner_gives_an_overloaded_hub_more_time(tmp_path, mock_clock):
    async with AbsentHub(tmp_path, mock_clock).running() as hub:
        hub.leave(600, Code.OVERLOADED)
        await hub.back.wait()
        await until(lambda: hub.runner.lease.link)
    pauses = [after[0] - before[0] for before, after in pairwise(hub.attempts)]
    assert 4 <= pauses[0] < 10 and all(30 <= pause < 62 for pause in pauses[3:])
