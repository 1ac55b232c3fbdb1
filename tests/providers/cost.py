"""What the runner spends to hand a call to a provider and check its answer: `python -m tests.providers.cost`."""

import statistics
import tempfile
import time
from pathlib import Path

import trio

from gatepost.protocol.requests.plugins import FromCommand
from tests.providers.bench import open_bench
from tests.support import fixture_server


async def measure(bench, callers, size, calls):
    """CPU time of this process alone, so that the provider's own work is left out."""
    call = bench.prepare("echo", {"text": "x" * size})

    async def caller():
        for _ in range(calls // callers):
            await bench.send(call)

    start = time.process_time()
    async with trio.open_nursery() as nursery:
        for _ in range(callers):
            nursery.start_soon(caller)
    return (time.process_time() - start) / calls


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with open_bench(Path(folder)) as bench:
            await bench.add(source=FromCommand(tuple(fixture_server.command())))
            for callers, size, calls in [(1, 10, 3200), (32, 10, 3200), (1, 1_000_000, 20)]:
                seconds = statistics.median([await measure(bench, callers, size, calls) for _ in range(5)])
                print(f"{callers} at once, {size:,} bytes of text: {seconds * 1e6:,.0f} µs of CPU a call")


if __name__ == "__main__":
    trio.run(main)
