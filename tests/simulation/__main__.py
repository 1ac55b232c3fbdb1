"""Runs or replays seeds of the simulation."""

import argparse
import os
import signal
import sys
import time
import traceback
from collections import Counter
from functools import partial

from tests.simulation.database import open_server
from tests.simulation.faults import FAULTS, plan_of
from tests.simulation.workload import how_to_replay, simulate


def give_up(seed, *_):
    """A task that cannot be cancelled would keep an exception from ever leaving the run."""
    print(f"hangs: the run does not end. {how_to_replay(seed)}", flush=True)
    os._exit(1)


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--runs", type=int, default=1, help="how many seeds")
    parser.add_argument("--trace", action="store_true", help="print every step, fault and call")
    options = parser.parse_args()
    hit, writes, failed, began = Counter(), Counter(), 0, time.monotonic()
    with open_server() as server:
        for seed in range(options.seed, options.seed + options.runs):
            signal.signal(signal.SIGALRM, partial(give_up, seed))
            signal.alarm(120)
            try:
                world = simulate(server, seed)
            except Exception:
                traceback.print_exc()
                failed += 1
                continue
            hit.update(world.faults.hit)
            writes.update(call.state for call in world.history.calls.values() if call.write)
            if options.trace:
                print(*world.faults.trace, *world.history.calls.values(), sep="\n")
            world.violations += [f"never struck: {fault}" for fault in plan_of(seed) if fault not in world.faults.hit]
            if world.violations:
                failed += 1
                print(*world.violations, how_to_replay(seed), sep="\n", flush=True)
    print(f"{options.runs} seeds in {time.monotonic() - began:.0f} s, of which {failed} failed")
    print(f"{hit.total()} faults, of {len(hit)} of the {len(FAULTS)} kinds")
    print(f"{writes.total()} writes:", ", ".join(f"{count} {state}" for state, count in writes.most_common()))
    return bool(failed)


sys.exit(main())
