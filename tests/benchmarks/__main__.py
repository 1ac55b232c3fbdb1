"""Runs Gatepost and its peers in turn, on one interpreter and one echo server, and compares them."""

import argparse
import os
import platform
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from . import installation, peers, report
from .deployment import gatepost
from .measures import CONTEXTFORGE, FASTMCP, GATEPOST, MCP_PROXY, MEASURES

_COMMON = ("latency", "throughput", "footprint", "large")
_PEERS = [
    (CONTEXTFORGE, peers.contextforge_for_one, ("latency", "large")),
    (CONTEXTFORGE, peers.contextforge_for_many, _COMMON),
    (FASTMCP, peers.fastmcp, _COMMON),
    (MCP_PROXY, peers.mcp_proxy, _COMMON),
]


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--row", action="append", choices=MEASURES, help="take only this measure; may be repeated")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--alone", action="store_true", help="run only Gatepost, on this interpreter")
    which.add_argument("--peer", action="append", choices=[CONTEXTFORGE, FASTMCP, MCP_PROXY], help="only this peer")
    parser.add_argument("--rounds", type=_positive(int), default=3)
    parser.add_argument("--seconds", type=_positive(float), default=4, help="of load, for each figure")
    parser.add_argument("--stored", type=_positive(int), default=1_000_000, help="calls in a full history")
    parser.add_argument("--chart", type=Path, default=installation.REPOSITORY / "build/benchmarks.svg")
    return parser.parse_args()


def measure(set_ups, options):
    """Only one product runs at a time, and each runs once in a round, so that a noisy minute hurts them all."""
    rows = [name for name in MEASURES if name in (options.row or MEASURES)]
    taken = {name: {} for name in rows}
    for number in range(1, options.rounds + 1):
        for product, start, able in set_ups:
            if not (wanted := [name for name in rows if name in able]):
                continue
            with tempfile.TemporaryDirectory(prefix="bench-") as folder, start(Path(folder)) as running:
                for name in wanted:
                    figure = MEASURES[name].take(running, options)
                    taken[name].setdefault(product, {}).setdefault(start, []).append(figure)
                    print(f"round {number}: {product}, {name}: {figure:.2f} {MEASURES[name].unit}", file=sys.stderr)
    return {
        name: {product: _best(name, by_set_up.values()) for product, by_set_up in taken[name].items()} for name in rows
    }


def _best(name, runs):
    """A product with several set-ups is given its best one in each row."""
    return (max if MEASURES[name].higher_is_better else min)(runs, key=median)


def _positive(kind):
    def positive(text):
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return positive


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no peer is left running.
    if options.alone:
        python, others = Path(sys.executable), []
    else:
        installation.install()
        python = installation.program("gatepost", "python")
        others = [set_up for set_up in _PEERS if not options.peer or set_up[0] in options.peer]
    figures = measure([(GATEPOST, partial(gatepost, python=python), MEASURES), *others], options)
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    options.chart.write_text(report.chart(figures), encoding="utf-8")
    print(report.tables(figures))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores. Every reply was checked.")
    if "stored" in figures:
        print(f"A full history is {options.stored:,} calls.")
    print(f"The chart is in {options.chart}")


if __name__ == "__main__":
    main()
