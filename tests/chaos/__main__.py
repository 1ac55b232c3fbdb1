"""The crash campaign: real processes under kill -9, SIGSTOP, cut links and revocations."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.campaign import Campaign
from tests.chaos.deployment import open_deployment


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--writes", type=int, default=10_000, help="how many must succeed")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=30, help="it stops by then, and fails if it fell short")
    parser.add_argument("--seed", type=int, default=0, help="fixes the order of faults, but not their timing")
    parser.add_argument(
        "--spare-devices", action="store_true", help="fail no runner or provider, so that no write may stay in doubt"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no process is left stopped or running.
    folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    print(f"Logs and ledgers are in {folder}, which stays unless all is well.", flush=True)

    def show_progress(writes, faults):
        if faults % 10 == 0:
            print(f"{time.monotonic() - began:5.0f} s: {writes} writes, {faults} faults", flush=True)

    with open_deployment(folder) as deployment:
        campaign = Campaign(deployment, options.seed, options.spare_devices)
        try:
            violations = campaign.run(options.writes, options.faults, options.minutes * 60, show_progress)
        finally:
            (folder / "faults.log").write_text("\n".join(sorted(campaign.faults.log)))
    for name, counts in campaign.figures().items():
        print(f"{counts.total()} {name}", *(f"{count} {kind}" for kind, count in counts.most_common()), sep="\n    ")
    print(f"{len(violations)} violations, in {time.monotonic() - began:.0f} s", *violations[:50], sep="\n")
    if not violations:
        shutil.rmtree(folder)
    return bool(violations)


sys.exit(main())
