"""Fifteen minutes of reads and allowed local writes at a fixed rate leave memory, descriptors and the journal flat."""

import asyncio
import statistics
import time

import psutil

from gatepost.protocol.requests.permissions import SetPermission
from tests.benchmarks.load import Caller, WrongReply, texts
from tests.load.trial import MIB, resident_mib, target
from tests.support import fixture_server

SECONDS, RATE, CALLERS = 900, 150, 10
WRITE_EVERY, RECONNECT_EVERY = 10, 100
_SAMPLE_SECONDS = 5
_SLACK = {"MiB": 2, "descriptors": 8}  # A pool opens connections as it needs them.


def run(trial):
    stack = trial.stack()
    grants = "--no-network", "--read", fixture_server.FOLDER, "--write", stack.files
    stack.device.cli("plugin", "add", "fx", "--yes", *grants, "--", *fixture_server.command())
    stack.ask(SetPermission("fx__write", "allow", 2 * SECONDS))
    samples, latencies, written = asyncio.run(_soak(stack))

    effects = (stack.files / "effects").read_text().splitlines()
    enough = len(latencies) >= RATE * SECONDS / 3  # Callers wait for their answers, so a busy machine lowers the rate.
    trial.claim(enough, f"{len(latencies)} calls of {RATE * SECONDS} in {SECONDS} s, all answered rightly")
    trial.claim(sorted(effects) == sorted(written), f"{len(written)} were writes, and had {len(effects)} effects")
    cuts = statistics.quantiles(latencies, n=100)
    trial.note(f"latency: median {cuts[49] * 1000:.1f} ms, 99th percentile {cuts[98] * 1000:.1f} ms")
    trial.claim(stack.hub.log.count("link open") == 1, "the device kept one link throughout")
    for name in samples[0]:
        size = len(samples) // 5
        fifths = [statistics.median(sample[name] for sample in samples[i * size : (i + 1) * size]) for i in range(5)]
        flat = fifths[4] - fifths[1] <= _SLACK[name.split()[-1]]  # The first fifth warms up.
        trial.claim(flat, f"{name} by fifths: {', '.join(f'{value:.1f}' for value in fifths)}")


async def _soak(stack):
    samples, latencies, written = [], [], []
    supply, echo, began = texts(256), target(stack, "fx__echo"), time.monotonic()

    async def call_on_time(offset):
        await (caller := Caller(echo)).open()
        for turn in range(SECONDS * RATE // CALLERS):
            await asyncio.sleep(began + (turn * CALLERS + offset) / RATE - time.monotonic())
            if (sent := time.monotonic()) > began + SECONDS:
                break
            if (turn + offset) % WRITE_EVERY:
                await caller.echo(next(supply))
            else:
                written.append(value := next(supply)[:9])
                arguments = {"value": value, "path": str(stack.files / "effects")}
                result, _ = await caller.request("tools/call", {"name": "fx__write", "arguments": arguments})
                if result.get("structuredContent") != {"wrote": value}:
                    raise WrongReply(result)
            latencies.append(time.monotonic() - sent)
            if (turn + offset) % RECONNECT_EVERY == 0:
                caller.close()
        caller.close()

    async def sample():
        while time.monotonic() < began + SECONDS:
            samples.append(_measure(stack))
            await asyncio.sleep(_SAMPLE_SECONDS)

    await asyncio.gather(sample(), *map(call_on_time, range(CALLERS)))
    return samples, latencies, written


def _measure(stack):
    found = {}
    for name, daemon in ("hub", stack.hub), ("runner", stack.runner):
        found[f"{name} MiB"] = resident_mib(daemon)
        found[f"{name} descriptors"] = psutil.Process(daemon.pid).num_fds()
    (database,) = stack.device.home.device.glob("*/journal.sqlite")
    return found | {"journal MiB": sum(file.stat().st_size for file in database.parent.iterdir()) / MIB}
