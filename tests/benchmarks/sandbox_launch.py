"""What the sandbox adds to a provider's start: `python -m tests.benchmarks.sandbox_launch`."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import trio

from gatepost.daemon.home import Home
from gatepost.daemon.runner.sandbox import Grants, Sandbox, resolve_command


async def measure(name, sandbox, grants, folder):
    command = resolve_command(["cat"], "/", os.defpath)
    seconds = []
    for _ in range(30):
        start = time.perf_counter()
        async with sandbox.launch(command, grants, folder=folder) as process:
            await process.stdin.send_all(b"x")
            await process.stdout.receive_some()
            seconds.append(time.perf_counter() - start)
            launchers = [each for each in psutil.Process().children(recursive=True) if each.pid != process.pid]
            private = sum(each.memory_full_info().uss for each in launchers)
    print(f"{name}: median {statistics.median(seconds) * 1000:.0f} ms, {private / 2**20:.1f} MiB of private memory")


async def main():
    with tempfile.TemporaryDirectory() as root:
        home = Home(Path(root), "stable")
        for mechanism in ("bubblewrap", "landlock"):
            await measure(mechanism, Sandbox(home, mechanism), Grants(), home.device / "plugin")
        await measure("--no-sandbox", Sandbox(home), Grants(sandboxed=False), home.device / "plugin")


if __name__ == "__main__":
    trio.run(main)
