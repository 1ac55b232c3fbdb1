"""One seeded run: agents that call and retry, an owner who decides and revokes, and providers that emit events."""

import math
import random
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import trio
from msgspec.structs import replace

from gatepost.daemon.hub.agents import authenticate
from gatepost.daemon.hub.calls import CallRequest, start_call, wait_for
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.mcp import RpcError
from gatepost.protocol.requests.decisions import Approve, Deny, ShowProposal
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.tokens import CreateToken, RevokeToken
from tests.simulation import determinism
from tests.simulation.determinism import now
from tests.simulation.faults import plan_of
from tests.simulation.history import Fenced, Told
from tests.simulation.world import SETTINGS, open_world, until

_PASSING = (Code.TRANSPORT, Code.DATABASE_UNAVAILABLE)
_MENDING_SECONDS = 90


async def call(world, bearer, tool, arguments, key=None):
    async def handle(hub):
        agent = await authenticate(hub, bearer, live=False)
        return await wait_for(hub, await start_call(hub, CallRequest(agent, f"fx__{tool}", None, arguments, key)))

    return await world.on_hub(handle)


async def change_plugin(device, what):
    """Changes the connection's settings or its credential, as the device's own commands do."""
    plugins = device.runner.plugins
    async with plugins.editing:
        record = plugins.named("fx").record
        if what == "credential":
            return await plugins.put(record, {})
        return await plugins.put(replace(record, env={"CHANGE": str(record.connection_revision)}))


class Workload:
    def __init__(self, world):
        self.world, self.history = world, world.history
        self.tokens, self.numbers, self.faulty = {}, count(), False
        world.revoke = lambda device, what: world.nursery.start_soon(self.revoke, device, what)

    async def add_device(self, name):
        device = await self.world.add_device(name)
        await self.new_token(device)
        await until(lambda: device.ready)
        return device

    async def request(self, device, tool, **more):
        """A write is repeated, with or without a key, until its agent hears how it ended."""
        arguments = {"n": (n := next(self.numbers)), **more}
        bearer, key = self.tokens[device.name]["token"], random.choice([None, str(n)]) if self.faulty else str(n)
        self.history.asked[n] = device.name
        for _ in range(1 if tool == "read" else 5):
            try:
                outcome = await call(self.world, bearer, tool, arguments, key)
                result = outcome.result and outcome.result.get("structuredContent")
                self.history.told.append(Told(n, outcome.call, outcome.state, result))
                if outcome.state == "awaiting_approval":
                    await self._decide(outcome.call, key)
                elif outcome.state == "uncertain" or (self.faulty and random.random() < 0.25):
                    await trio.sleep(random.uniform(0, 1))  # As if it had not heard.
                else:
                    return outcome
            except Refusal:
                await trio.sleep(random.uniform(0, 1))
        return None

    async def run(self, plan):
        self.faulty = bool(plan)
        async with trio.open_nursery() as requests:
            async with trio.open_nursery() as busy:
                busy.start_soon(self._keep_busy, requests)
                await self.world.faults.inflict(plan)
                await trio.sleep_until(6)  # Even with no faults.
                busy.cancel_scope.cancel()
            requests.cancel_scope.relative_deadline = _MENDING_SECONDS
        assert not requests.cancel_scope.cancelled_caught, "hangs: an agent got no answer"

    async def mend(self):
        """With the faults over, waits for all to settle. Then each device must serve a write again."""
        world = self.world
        for end in world.sockets:
            if end.spoiled:
                end.cut()
        self.faulty = False
        for _ in range(_MENDING_SECONDS):
            await trio.sleep(1)
            self.history.read_hub(world.server.admin)
            if not any(self.history.unfinished()) and all([await self._serves(d) for d in world.devices.values()]):
                return []
        return [f"hangs: {name} does not recover" for name, d in world.devices.items() if not await self._serves(d)]

    async def _serves(self, device):
        if (
            not device.ready
            or now() <= self.world.database_back_at
            or device.changing.locked()
            or device.runner.calls.running
            or len(device.runner.calls.reports)
        ):
            return False
        if tuple((await self.world.snapshot(device)).connections.values()) != device.runner.plugins.catalogue():
            return False
        outcome = await self.request(device, "write")
        return bool(outcome and outcome.state == "succeeded")

    async def _keep_busy(self, requests):
        while True:
            await trio.sleep(random.expovariate(2))
            device = random.choice(list(self.world.devices.values()))
            if not device.ready and random.random() < 0.8:
                continue  # Refusals teach little.
            for _ in range(random.choice([1, 1, 1, 4])):
                requests.start_soon(self._act, device, random.choice(["write", "write", "traced_write", "read", None]))

    async def _act(self, device, tool):
        if tool:
            await self.request(device, tool, seconds=random.choice([0, 0, 0.05, 0.5]))
        elif device.runner and device.process.provider:
            with suppress(RpcError), trio.move_on_after(5):  # Its runner may die first.
                await device.process.provider.emit(f"e{next(self.numbers)}")

    async def _decide(self, waiting, key):
        """The owner refuses what is shown as a repeat, unless the agent's key vouches for it, and a few others."""
        proposal = await self.world.ask(ShowProposal(waiting))
        if self.faulty and ((proposal["intent"]["repeat_of"] and not key) or random.random() < 0.1):
            await self.world.ask(Deny(waiting))
        else:
            self.history.approved[waiting] = proposal["arguments"]
            await self.world.ask(Approve(waiting, proposal["digest"]))

    async def revoke(self, device, what):
        world, fences = self.world, self.history.fences
        async with device.changing:
            token, began = self.tokens[device.name], now()
            if what == "token":
                if await self._insist(lambda: world.ask(RevokeToken(token["name"])), Code.NOT_FOUND):
                    fences.append(Fenced(device.name, now(), token=token["id"]))
                await self.new_token(device)
            elif what == "device":
                await self._insist(lambda: world.ask(RevokeDevice(device.name)))
                fences.append(Fenced(device.name, now(), token=token["id"]))
                self.history.harm(device.name, now(), math.inf)
                while not await self._insist(lambda: self._enrol(device), Code.CONFLICT):
                    await self._insist(lambda: world.ask(RevokeDevice(device.name)))
                await self.new_token(device)
            elif what == "permission":
                await self._insist(lambda: world.ask(SetPermission("fx__*write", "deny", device=device.name)))
                fences.append(Fenced(device.name, now(), began))
                await self._insist(lambda: world.ask(SetPermission("fx__*write", "ask", device=device.name)))
            elif device.runner:
                await change_plugin(device, what)
                fences.append(Fenced(device.name, now(), began))

    async def _enrol(self, device):
        await device.enrol()
        return True

    async def new_token(self, device):
        self.tokens[device.name] = await self._insist(
            lambda: self.world.ask(CreateToken(f"agent{next(self.numbers)}", device.name))
        )

    async def _insist(self, attempt, done_already=None):
        """Repeats a command until the hub answers. None if an attempt whose answer was lost had done it."""
        while True:
            try:
                return await attempt()
            except Refusal as refusal:
                if refusal.code is done_already:
                    return None
                if refusal.code not in _PASSING:
                    raise
            await trio.sleep(0.2)


def play(server, seed, script, settings=SETTINGS):
    """Runs `script(workload)` in a new world, lets that mend, and gives it with its `violations`."""

    async def main():
        async with open_world(server, Path(folder), settings) as world:
            workload = Workload(world)
            await script(workload)
            world.violations = await workload.mend()
            world.history.read_hub(server.admin)
        errors = [f"logged an error: {entry}" for entry in world.logs if entry["log_level"] == "error"]
        world.violations += world.history.violations() + errors
        return world

    with tempfile.TemporaryDirectory(prefix="simulation-") as folder:
        return determinism.run(seed, main)


def simulate(server, seed, plan=None):
    async def script(workload):
        for name in "laptop", "desktop":
            await workload.add_device(name)
        await workload.run(plan_of(seed) if plan is None else plan)

    try:
        return play(server, seed, script)
    except BaseException as error:
        error.add_note(how_to_replay(seed))
        raise


def how_to_replay(seed):
    return f"Replay it with: python -m tests.simulation --seed {seed} --trace"
