"""Times every interface but the small call, which `tests.benchmarks` compares with the peers.

`python -m tests.benchmarks.wide [--row NAME]...` prints one Markdown table. Each row's function says how it measures.
"""

import argparse
import time

from . import bodies, calls, device, hindrances, history, inbound
from .rig import open_rig

ROWS = {
    row.__name__: row
    for row in (
        calls.approval,
        calls.work,
        calls.pods,
        calls.tools,
        bodies.arguments,
        bodies.artifacts,
        bodies.stall,
        inbound.webhooks,
        hindrances.disk,
        hindrances.link,
        history.journal,
        history.pruning,
        history.cli,
        device.bundles,
        device.sandbox,
        device.masking,
    )
}


def figure(seconds):
    """In milliseconds, to three significant digits or the whole number."""
    if seconds is None:
        return ""
    return f"{seconds * 1000:,.0f}" if seconds >= 0.1 else f"{seconds * 1000:.3g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.wide", description=__doc__.partition("\n")[0])
    parser.add_argument("--row", action="append", choices=ROWS, help="run this row, and no unnamed one")
    names, began = parser.parse_args().row or ROWS, time.monotonic()
    print("| Measure | Input | Median, ms | Hub CPU, ms | Runner CPU, ms | Note |\n|---|---|--:|--:|--:|---|")
    with open_rig() as rig:
        for name in names:
            with rig.row():
                for line in ROWS[name](rig):
                    cells = line.measure, line.input, *map(figure, line.timing), line.note
                    print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nThe run took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
