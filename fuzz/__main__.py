"""Runs each target under atheris, in a process of its own. A failing input is saved, and its path printed."""

import argparse
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from .targets import NAMES


def run(target, limit, seed):
    """The number of inputs tried, and what the fuzzer printed if it found a fault."""
    with tempfile.TemporaryDirectory() as corpus:
        saved = f"-artifact_prefix={tempfile.gettempdir()}/gatepost-fuzz-{target}-"
        command = [sys.executable, "-m", "fuzz.engine", target, corpus, limit, f"-seed={seed}", "-timeout=20", saved]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    tried = re.search(r"^Done (\d+) runs", done.stderr, re.MULTILINE)
    if done.returncode or not tried:
        return 0, done.stdout[-4000:] + done.stderr[-1500:]
    return int(tried[1]), None


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(NAMES))
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    targets, failed = options.targets or NAMES, False
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda target: run(target, f"-max_total_time={options.seconds}", options.seed), targets)
        for target, (tried, fault) in zip(targets, results, strict=True):
            print(f"{target}: FAULT\n{fault}" if fault else f"{target}: {tried:,} inputs, no fault", flush=True)
            failed |= bool(fault)
    return failed


if __name__ == "__main__":
    sys.exit(main())
