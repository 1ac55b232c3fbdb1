"""One pod holds 2,000 devices, and they all return after a restart, graceful or not."""

import gc
import shlex
import signal
import time
from collections import Counter

import trio

from gatepost.daemon.home import Home
from gatepost.daemon.runner.enrolment import enrol
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.tokens import CreateToken
from tests.load.light_device import LightDevice
from tests.load.trial import cpu_seconds, resident_mib
from tests.support.agent import Agent
from tests.support.stack import GATEPOST

DEVICES, OWNERS = 2000, 100
_HOLD_SECONDS, _RETURN_SECONDS = 35, 300  # It holds them for longer than a lease.


def run(trial):
    gc.disable()  # Collecting 2,000 devices' objects in one process would be most of what is measured.
    try:
        trio.run(_run, trial)
    finally:
        gc.enable()


def with_few_descriptors(folder, soft, hard):
    """A `gatepost` program that starts with these limits on open files."""
    script = f'#!/bin/sh\nulimit -Sn {soft}\nulimit -Hn {hard}\nexec {shlex.quote(str(GATEPOST))} "$@"\n'
    (program := folder / "gatepost").write_text(script)
    program.chmod(0o700)
    return program


async def enrol_device(host, folder, name, owner="me"):
    """A light device, and an agent for it."""
    code = (await trio.to_thread.run_sync(host.ask, "hub", Pair(), owner))["code"]
    await enrol(home := Home(folder / name, "stable"), code, name)
    issued = await trio.to_thread.run_sync(host.ask, "hub", CreateToken(name, name), owner)
    return LightDevice(home), Agent(host.daemons[0].url, issued["token"])


async def _run(trial):
    folder, agents = trial.mktemp("fleet"), {}
    host = trial.machines(program=with_few_descriptors(folder, soft=256, hard=2 * DEVICES + 1000))
    hub = host.start("hub")
    empty = resident_mib(hub)

    async def add(number):
        device, agent = await enrol_device(host, folder, f"d{number}", f"owner{number % OWNERS}")
        agents[device] = agent

    await _each(add, range(DEVICES))
    async with trio.open_nursery() as nursery:
        for device in agents:
            nursery.start_soon(device.serve)
        if await _gather(trial, host, agents, "starting together", 1):
            await _hold(trial, hub, agents, empty)
            for links, (number, how) in enumerate([(signal.SIGTERM, "SIGTERM"), (signal.SIGKILL, "kill -9")], 2):
                began = time.monotonic()
                await trio.to_thread.run_sync(hub.stop, number)
                stopped = time.monotonic()
                await trio.to_thread.run_sync(hub.start)
                trial.note(f"{how}: stopped in {stopped - began:.1f} s, ready in {time.monotonic() - stopped:.1f} s")
                await _gather(trial, host, agents, f"after {how}", links)
        await trio.to_thread.run_sync(hub.stop)
        nursery.cancel_scope.cancel()


async def _gather(trial, host, agents, when, links):
    began, spent = time.monotonic(), cpu_seconds(hub := host.daemons[0])
    while (away := [d for d in agents if not d.wire or d.links < links]) and time.monotonic() < began + _RETURN_SECONDS:
        await trio.sleep(0.2)
    cost = f"in {time.monotonic() - began:.1f} s ({cpu_seconds(hub) - spent:.1f} s of the hub's CPU)"
    trial.claim(not away, f"{when}, {len(agents) - len(away)} of {DEVICES} devices were online {cost}")
    if away:
        trial.note(Counter(str(device.failure) for device in away).most_common(3))
        return False
    right = []

    async def call(device):
        result = await trio.to_thread.run_sync(agents[device].call, "fx__echo", {"text": when})
        right.append(result.text == f"{device.enrolment.name}: {when}")

    await _each(call, agents)
    (known,) = host.sql("SELECT count(*) AS enrolled, count(link) AS linked FROM devices")
    trial.claim(
        sum(right) == known["enrolled"] == known["linked"] == DEVICES,
        f"{sum(right)} answered a call by name; the hub has {known['linked']} of {known['enrolled']} linked",
    )
    return True


async def _hold(trial, hub, devices, empty):
    before, spent = {device: (device.wire, device.renewals) for device in devices}, cpu_seconds(hub)
    await trio.sleep(_HOLD_SECONDS)
    kept = sum(device.wire is wire and device.renewals >= renewals + 2 for device, (wire, renewals) in before.items())
    trial.claim(kept == DEVICES, f"{kept} kept their link for {_HOLD_SECONDS} s, renewing their lease")
    size, busy = resident_mib(hub), (cpu_seconds(hub) - spent) / _HOLD_SECONDS
    each = (size - empty) * 1024 / DEVICES
    trial.claim(each < 256, f"the hub took {size:.0f} MiB ({each:.0f} KiB a device) and {busy:.0%} of a core")


async def _each(work, items):
    async def take_turns():
        for item in supply:
            await work(item)

    supply = iter(items)
    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(take_turns)
