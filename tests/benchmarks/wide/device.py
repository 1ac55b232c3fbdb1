"""The runner's own parts, called in this process: bundles, the sandbox and masking."""

import os
import statistics
import time

import psutil
import trio

from gatepost.daemon.home import Home
from gatepost.daemon.runner.bundles import ReleaseCache, pack
from gatepost.daemon.runner.masking import Masker
from gatepost.daemon.runner.sandbox import Grants, Sandbox, resolve_command
from tests.support.bundles import make_mcpb_folder

from .rig import MIB, Line, Timing, expect, measure, measure_once, size_name

_PAUSE_SECONDS = 0.3
_SECRET = "canary-0123456789"


def bundles(rig):
    """Files of 4 KiB, with a warm page cache. Each step refuses a bundle that is not as pinned."""
    for count in 1000, 10_000:
        yield from _bundle(rig.mktemp("bundle"), count)


def _bundle(folder, count):
    cache, source = ReleaseCache(folder / "cache"), make_mcpb_folder(folder / "source")
    for number in range(count):
        path = source / f"lib/{number // 50}/{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(4096))
    name, packed, made = f"{count:,} files", pack(source, folder / "out"), {}

    def check_after_pause():
        time.sleep(_PAUSE_SECONDS)
        return measure_once(made["evidence"].check).wall

    installing = measure_once(lambda: made.update(release=trio.run(cache.install, *packed)))
    yield Line("Installing a bundle", name, installing)
    verifying = measure(lambda: made.update(evidence=trio.run(cache.verify, made["release"])))
    yield Line("Verifying a bundle before a launch", name, verifying)
    note = f"{measure(check_after_pause).wall * 1000:.1f} ms after a pause"
    yield Line("Checking a bundle before a call", name, measure(made["evidence"].check), note)


def sandbox(rig):
    """From launching `cat` to its first reply."""
    home = Home(rig.mktemp("home"), "stable")
    for name, box, grants in (
        ("bubblewrap", Sandbox(home, "bubblewrap"), Grants()),
        ("Landlock", Sandbox(home, "landlock"), Grants()),
        ("`--no-sandbox`", Sandbox(home), Grants(sandboxed=False)),
    ):
        times, sizes = zip(*(trio.run(_launch, box, grants, home.device / "plugin") for _ in range(15)), strict=True)
        note = f"the launchers hold {statistics.median(sizes) / MIB:.1f} MiB of private memory"
        yield Line("Launching a provider", name, Timing(statistics.median(times)), note)


async def _launch(box, grants, folder):
    command, others = resolve_command(["cat"], "/", os.defpath), psutil.Process().children()
    began = time.perf_counter()
    async with box.launch(command, grants, folder=folder) as process:
        await process.stdin.send_all(b"x")
        expect(await process.stdout.receive_some(), b"x")
        seconds = time.perf_counter() - began
        roots = [child for child in psutil.Process().children() if child not in others]
        family = [member for root in roots for member in (root, *root.children(recursive=True))]
        return seconds, sum(member.memory_full_info().uss for member in family if member.pid != process.pid)


def masking(rig):
    """A result that holds none of the plugin's one secret."""
    masker = Masker([_SECRET])
    for size in 100, 10 * MIB:
        result = {"content": [{"type": "text", "text": "word " * (size // 5)}]}
        yield Line("Masking", size_name(size), measure(lambda r=result: expect(masker.mask(r), (r, False))))
