"""`gatepost doctor`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click
import msgspec

from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.requests.devices import DeviceView, ListDevices, Probe, ProbeResult
from gatepost.protocol.requests.permissions import ListTools, ToolView
from gatepost.protocol.requests.plugins import ListPlugins, PluginView
from gatepost.protocol.requests.status import CONNECTED, HubStatus, RunnerStatus

from ..client import Absent
from ..command import command
from ..invocation import Invocation
from ..wire import Daemon
from .plugin_views import needs_review
from .status import status_of


class Check(Message, frozen=True):
    layer: str
    ok: bool
    detail: str
    problem: Problem | None = None


@command()
def doctor(cli: Invocation) -> None:
    """Test each layer in turn, and name the first that fails.

    The last sends a signed request for each plugin's tool list down the whole call path.
    """
    examination = _Examination(cli)
    with suppress(Refusal):
        examination.run()
    last = examination.checks[-1]
    verdict = "Every layer works." if last.ok else f"The first layer that fails is: {last.layer}."
    failure = msgspec.structs.asdict(last.problem) if last.problem else {}
    document = {"ok": last.ok, "failed": None if last.ok else last.layer, **failure, "checks": examination.checks}
    cli.answer(document, "", verdict)
    if last.problem:
        cli.say(last.problem.remedy)
        click.get_current_context().exit(1)


class _Examination:
    def __init__(self, cli: Invocation) -> None:
        self.checks: list[Check] = []
        self._cli = cli

    def run(self) -> None:
        cli = self._cli
        with self._layer("settings") as passed:
            passed(f"{cli.home.root}, channel {cli.home.channel}")
        with self._layer("daemons") as passed:
            hub, runner = status_of(cli, "hub", HubStatus), status_of(cli, "runner", RunnerStatus)
            if not runner and (not hub or cli.home.enrolment.exists()):
                raise Absent(cli.home, "runner" if hub else "hub or runner")
            passed(", ".join(f"{name} {d.pid}" for name, d in (("hub", hub), ("runner", runner)) if d))
        if hub:
            with self._layer("database") as passed:
                devices = [d for d in cli.ask("hub", ListDevices(), list[DeviceView]) if not d.revoked]
                passed(f"devices of {cli.owner}: {len(devices)}")
            with self._layer("http") as passed:
                passed(_reach(hub.url))
        if runner:
            self._device(runner)
        else:
            self._remote_devices(devices)

    def _device(self, runner: RunnerStatus) -> None:
        with self._layer("link") as passed:
            if runner.blockers:
                raise Refusal.of(runner.blockers[0])
            if runner.link != CONNECTED:
                raise Refusal(Code.TRANSPORT, f"The link is {runner.link}.")
            passed(f"{runner.device}, generation {runner.generation}, to {runner.hub}")
        with self._layer("sandbox") as passed:
            plugins = self._cli.ask_runner(ListPlugins(), list[PluginView])
            passed(runner.sandbox)
        for plugin in plugins:
            with self._layer(f"plugin {plugin.name}") as passed:
                if plugin.problem:
                    raise Refusal.of(plugin.problem)
                passed(f"{plugin.state}, with {review}" if (review := needs_review(plugin)) else plugin.state)
        for plugin in plugins:
            self._probe("runner", runner.device, plugin.name)

    def _remote_devices(self, devices: list[DeviceView]) -> None:
        for device in devices:
            with self._layer(f"link {device.name}") as passed:
                if not device.online:
                    raise Refusal(Code.DEVICE_OFFLINE, remedy=f"Run `gatepost doctor` on {device.name}.")
                tools = self._cli.ask("hub", ListTools(device.name), list[ToolView])
                passed(f"online, generation {device.generation}")
            for plugin in dict.fromkeys(tool.plugin for tool in tools):
                self._probe("hub", device.name, plugin)

    def _probe(self, door: Daemon, device: str, plugin: str) -> None:
        with self._layer(f"call {device}/{plugin}") as passed:
            try:
                probed = self._cli.ask(door, Probe(device, plugin), ProbeResult)
                passed(f"signed, run and settled in {probed.milliseconds:g} ms, as {probed.call}")
            except Refusal as refusal:
                if refusal.code is not Code.NOT_PERMITTED:
                    raise
                passed(f"not tried. {refusal.message}")

    @contextmanager
    def _layer(self, name: str) -> Iterator[Callable[[str], None]]:
        try:
            yield lambda detail: self._record(Check(name, True, detail))
        except Refusal as refusal:
            self._record(Check(name, False, f"{refusal.code}: {refusal.message}", refusal.problem))
            raise

    def _record(self, check: Check) -> None:
        self.checks.append(check)
        mark = "ok" if check.ok else "FAILED"
        self._cli.say(f"{mark:<7} {check.layer:<18} {check.detail}", fg=None if check.ok else "red")


def _reach(url: str) -> str:
    """With no token, a hub's MCP endpoint answers 401."""
    import httpx
    import trio

    from gatepost.daemon.outbound import http_client, transport_refusal

    async def knock() -> tuple[int, httpx.Response]:
        async with http_client(timeout=10) as client:
            return (await client.post(f"{url}/mcp", json={})).status_code, await client.get(f"{url}/readyz")

    try:
        status, ready = trio.run(knock)
    except httpx.HTTPError as error:
        raise transport_refusal(error, url) from None
    if status != 401:
        raise Refusal(Code.PROTOCOL, f"{url}/mcp answered HTTP {status}.", "Check --public-url, and any proxy.")
    if ready.status_code == 503:
        raise Refusal(Code.TRANSPORT, f"The hub is not ready: {ready.text[:200]}", "Its log says why.")
    return f"{url} answers"
