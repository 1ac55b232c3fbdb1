"""What verifying a release and masking a result cost. Run `python -m tests.benchmarks.releases`."""

import tempfile
import time
import timeit
from pathlib import Path

import trio

from gatepost.daemon.runner.bundles import ReleaseCache, builtin_release, pack
from gatepost.daemon.runner.masking import Masker
from tests.support.bundles import make_mcpb_folder


def report(name, action, number, pause=0.0):
    best = min(timeit.repeat(action, lambda: time.sleep(pause), number=number, repeat=7)) / number
    print(f"{name:44} {best * 1e6:10,.1f} µs")


async def timed(name, awaitable):
    start = time.perf_counter()
    result = await awaitable
    print(f"{name:44} {(time.perf_counter() - start) * 1e3:10,.1f} ms")
    return result


async def main(folder):
    cache, source = ReleaseCache(folder / "cache"), make_mcpb_folder(folder / "source")
    for number in range(10_000):
        path = source / f"lib/{number // 50}/{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(4096))
    bundle = await timed("install 10,000 files", cache.install(*pack(source, folder / "out")))
    for name, release in (("files", builtin_release("files")), ("10,000 files", bundle)):
        evidence = await timed(f"verify {name}", cache.verify(release))
        report(f"check {name}", evidence.check, 500)
        report(f"check {name} after a pause", evidence.check, 1, pause=0.3)

    masker = Masker(["canary-0123456789"])
    for name, text in (("100 bytes", "word " * 20), ("1 MB", "word " * 200_000)):
        result = {"content": [{"type": "text", "text": text}]}
        report(f"mask a clean result of {name}", lambda result=result: masker.mask(result), 50)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
