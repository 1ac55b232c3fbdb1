"""A device's plugins with real processes and no hub: the test plays the runner's call path."""

import json
import os
from contextlib import asynccontextmanager, contextmanager

import pytest
import trio

from gatepost.capabilities.call import Capability
from gatepost.daemon.actors.supervisor import open_supervisor
from gatepost.daemon.home import Home
from gatepost.daemon.runner.journal import DispatchedCall
from gatepost.daemon.runner.plugins import PLUGIN_OPERATIONS, PluginContext, Plugins
from gatepost.daemon.settings import Settings
from gatepost.protocol.calls import Body, authority_of
from gatepost.protocol.errors import Refusal
from gatepost.protocol.orders import Order
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, SetPlugin, Shell
from tests.support import fixture_server, outside


class Bench:
    def __init__(self, folder, settings):
        self.home = Home(folder / "home", "stable")
        self.files = folder / "files"
        self.files.mkdir(exist_ok=True)
        self.shell = Shell(str(self.files), outside.PATH)
        self.plugins = Plugins(self.home, settings, self)
        self.published, self.events, self.steps = [], [], []

    async def catalogue_changed(self):
        self.published.append(self.plugins.catalogue())

    async def emit(self, connection, event):
        self.events.append((connection.name, event))

    async def ask(self, request):
        context = PluginContext(self.plugins, self.steps.append)
        return json.loads(await PLUGIN_OPERATIONS.run(context, Order.of(request)))

    def command(self, *flags, name="fx", era="legacy"):
        return tuple(fixture_server.command(*flags, era=era, ledger=self.files / f"{name}.ledger"))

    async def add(self, *flags, name="fx", era="legacy", source=None, **options):
        if source is None:
            source, options = FromCommand(self.command(*flags, name=name, era=era)), {"write": (".",)} | options
        await self.ask(AddPlugin(name, source, self.shell, Options(**options)))
        return self.plugins.named(name)

    async def set(self, name="fx", **options):
        return await self.ask(SetPlugin(name, self.shell, Options(**options)))

    def ledger(self, tool=None, name="fx"):
        return fixture_server.read_ledger(self.files / f"{name}.ledger", tool)

    def prepare(self, tool, arguments=None, name="fx", paths=(), **body):
        """A call under the plugin's present authority. The tool "" is a `tools.list`."""
        provider = self.plugins.named(name)
        authority = authority_of(provider.connection, tool, provider.tool(tool)[1] if tool else "", 1, 1)
        call_id = os.urandom(16).hex()
        capability = Capability(*"kodcvl", call_id, None, authority, "", "", 0, 0, 0, paths=paths)
        method = "tools.call" if tool else "tools.list"
        return DispatchedCall(call_id, capability, Body("plugin-provider/1", method, "salt", arguments or {}, **body))

    async def send(self, call, guard=lambda: None, on_progress=None):
        provider = self.plugins.find(call.capability.authority.connection)
        async with provider.turn():
            provider.check(call)
            return await provider.call(call, guard, on_progress)

    async def call(self, tool, plugin="fx", /, **arguments):
        return await self.send(self.prepare(tool, arguments, plugin))

    async def text(self, tool, plugin="fx", /, **arguments):
        return text_of(await self.call(tool, plugin, **arguments))

    async def report(self, plugin="fx"):
        return structured(await self.call("report", plugin))

    def leftovers(self):
        """All that the device keeps for plugins, but for the vault's key."""
        stores = ("plugins/*", "releases/*", "vault/*.sealed")
        return [path for pattern in stores for path in self.home.device.glob(pattern)]


@asynccontextmanager
async def open_bench(folder, **settings):
    bench = Bench(folder, Settings(**settings))
    async with open_supervisor("plugins") as bench.supervisor:
        bench.plugins.start(bench.supervisor)
        yield bench


def text_of(reply):
    return "\n".join(part["text"] for part in json.loads(reply.result)["content"])


def structured(reply):
    return json.loads(reply.result)["structuredContent"]


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.005)


@contextmanager
def refused(code, saying=""):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.code is code and saying in f"{caught.value.message} {caught.value.remedy}", caught.value
