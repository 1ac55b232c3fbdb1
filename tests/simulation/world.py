"""A real hub and real runners in one process, each of which can crash and start again.

A crash first makes the process's database sessions, sockets, disk and provider inert, and only then cancels its
tasks. So, as with kill -9, nothing that it does while it unwinds reaches anything else.
"""

import random
from contextlib import ExitStack, asynccontextmanager, closing, nullcontext, suppress
from functools import partial
from unittest.mock import patch

import trio
from structlog.testing import capture_logs

from gatepost.daemon.actors.mailbox import Promise
from gatepost.daemon.actors.supervisor import open_supervisor
from gatepost.daemon.home import Home
from gatepost.daemon.hub import handshake
from gatepost.daemon.hub.app import assemble
from gatepost.daemon.hub.caller import OWNER, Caller
from gatepost.daemon.hub.database import Database
from gatepost.daemon.hub.database.connection import Connection
from gatepost.daemon.hub.keys import HubKeys
from gatepost.daemon.runner.enrolment import enrol
from gatepost.daemon.runner.handshake import HubClient, request_ticket
from gatepost.daemon.runner.plugins.records import Records
from gatepost.daemon.runner.runner import Runner
from gatepost.daemon.settings import Settings
from gatepost.daemon.wire import Wire
from gatepost.protocol.codec import parse_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order
from gatepost.protocol.requests.devices import Pair
from tests.simulation import network, provider
from tests.simulation.database import Session
from tests.simulation.determinism import latency, now
from tests.simulation.disk import Disk
from tests.simulation.faults import Faults
from tests.simulation.history import History

SETTINGS = Settings(lease_seconds=6, call_deadline=4, approval_wait=0, approval_lapse=10, desktop_notices=False)


class Process:
    """One run of the hub, or of a device's runner."""

    def __init__(self, world, device=None):
        self.world, self.device = world, device
        self.alive = self.powered = True
        self.scope, self.resources = trio.CancelScope(), []
        self.hub = self.nursery = self.runner = self.provider = None

    def crash(self, power_cut=False):
        if self.alive:
            self.alive, self.powered = False, not power_cut
            for resource in self.resources:
                resource.close()
            if power_cut:
                self.device.disk.lose_power()
            self.scope.cancel()

    def crash_later(self):
        async def restart():
            await trio.sleep(random.uniform(0, 3))
            self.world.history.harm(self.device.name, now())
            self.crash(power_cut=True)

        self.world.nursery.start_soon(restart)

    def meet(self, step):
        return self.world.meet(step, self.device)

    def suffer(self, faults, when):
        if faults & {f"kill {when}", f"power cut {when}"}:
            self.crash(power_cut=f"power cut {when}" in faults)


class Device:
    def __init__(self, world, name):
        self.world, self.name, self.home = world, name, Home(world.folder / name, "stable")
        self.disk, self.process, self.changing = Disk(self.home.device / "journal"), None, trio.Lock()

    @property
    def runner(self):
        return self.process and self.process.alive and self.process.runner

    @property
    def ready(self):
        runner = self.runner
        return runner and runner.lease.link and runner.plugins.named("fx").connection.state == "ready"

    async def enrol(self):
        await enrol(self.home, (await self.world.ask(Pair()))["code"], self.name)

    async def serve(self):
        Records(self.home.device / "plugins").save(provider.new_record())
        while True:
            self.process = process = Process(self.world, self)
            with closing(self.disk.mount(process)) as store, process.scope:
                async with open_supervisor("runner") as supervisor:
                    runner = Runner(self.home, self.world.settings, supervisor, store, partial(self._dial, process))
                    runner.plugins.launcher._connect = partial(provider.launch, process)
                    runner.start()
                    process.runner = runner
                    await trio.sleep_forever()
            await trio.sleep(random.uniform(0.05, 1))

    @asynccontextmanager
    async def _dial(self, process, trust, signer, enrolment, catalogue):
        ticket, proof = await request_ticket(trust, signer, enrolment.device, enrolment.generation, catalogue)
        asked_at, world = process.runner.clock(), self.world

        async def accept(hub):
            host = world.process
            near, far = network.join(process, host)
            link = await handshake.open_link(hub, ticket, Wire(far.send, far.receive, hub.settings.max_frame_bytes))
            host.nursery.start_soon(serve, link, far)
            return near

        async def serve(link, end):
            with closing(end):
                await link.serve()

        with closing(await world.on_hub(accept)) as end:
            world.sockets += end, end.other
            yield (end.send, end.receive), proof, asked_at


class World:
    def __init__(self, server, folder, nursery, settings):
        self.server, self.folder, self.nursery, self.settings = server, folder, nursery, settings
        self.faults, self.history = Faults(), History()
        self.process, self.devices, self.sockets, self.database_back_at = None, {}, [], 0
        self.revoke = None
        """Called with a device, and with what to revoke there."""

    def meet(self, step, device):
        fault = self.faults.at(step, device.name)
        if fault and fault.startswith("revoke"):
            self.revoke(device, fault.split()[1])
        elif fault and not step.startswith("frame") and fault != "late":
            self.history.harm(device.name, now())
        return fault

    def lose_database(self, sparing=None):
        self.database_back_at = now() + random.uniform(0, 2)
        for session in self.process.resources:
            if isinstance(session, Session) and session is not sparing:
                session.close()

    async def add_device(self, name):
        self.devices[name] = device = Device(self, name)
        await device.enrol()
        self.nursery.start_soon(device.serve)
        return device

    async def on_hub(self, handler):
        """As a request over HTTP: it runs in the hub's process, and its answer dies with that."""
        await latency()
        process, answer, lost = self.process, Promise(), Refusal(Code.TRANSPORT, "The hub is gone.")

        async def serve():
            try:
                value = await handler(process.hub)
                if process.alive:
                    answer.keep(value)
            except Refusal as refusal:
                answer.refuse(refusal if process.alive else lost)
            finally:
                answer.refuse(lost)

        if not (process.alive and process.hub):
            raise lost
        process.nursery.start_soon(serve)
        return await answer.wait()

    async def ask(self, request):
        """An owner's operation."""
        return parse_json(await self.on_hub(lambda hub: OWNER.run(Caller(hub, "me", None, "me"), Order.of(request))))

    async def snapshot(self, device):
        return await self.on_hub(lambda hub: hub.authorities.load(device.runner.enrolment.device))

    def link_to(self, device):
        """The hub's end."""
        return self.process.hub.bridge.links[device.runner.enrolment.device]

    async def serve_hub(self):
        home = Home(self.folder / "hub", "stable")
        while True:
            self.process = process = Process(self)
            keys = HubKeys(home.hub / "keys", "stable")
            with process.scope, suppress(Refusal):
                async with open_supervisor("hub") as supervisor, trio.open_nursery() as process.nursery:
                    database = Database(process, 16, 30, 5)
                    process.hub = await assemble(home, self.settings, "http://127.0.0.1:1", database, keys, supervisor)
                    await trio.sleep_forever()
            process.crash()
            await trio.sleep(random.uniform(0.05, 1))


async def until(condition, seconds=60):
    with trio.fail_after(seconds):
        while not (value := condition()):
            await trio.sleep(0.02)
    return value


@asynccontextmanager
async def open_world(server, folder, settings):
    """Only within `determinism.run`."""
    server.empty()
    with ExitStack() as stack:
        async with trio.open_nursery() as nursery:
            world = World(server, folder, nursery, settings)

            async def post(client, path, request, kind):
                return await world.on_hub(lambda hub: handshake.ROUTES[path][1](hub, request))

            world.logs = stack.enter_context(capture_logs())
            stack.enter_context(patch.object(Connection, "open", Session.open))
            stack.enter_context(patch.object(HubClient, "post", post))
            stack.enter_context(patch("gatepost.daemon.runner.handshake.http_client", lambda **_: nullcontext()))
            nursery.start_soon(world.serve_hub)
            try:
                await until(lambda: world.process and world.process.hub)
                yield world
            finally:
                world.faults.armed.clear()
                nursery.cancel_scope.cancel()
                world.process.crash()
