"""`python -m tests.load [SCENARIO ...]`: load on real daemons, on loopback. It exits with 1 if a claim is false."""

import argparse
import importlib
import os
import resource
import signal
import sys

from tests.load.trial import open_trial

# Each is a module with `run(trial)`, and is stopped after this many seconds.
SCENARIOS = {"limits": 300, "bodies": 600, "overload": 300, "slow_link": 400, "fleet": 1500, "soak": 1100}


def _overdue(*_):
    raise TimeoutError("The scenario did not end in time.")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.load", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)}; all by default")
    names = parser.parse_args().scenarios or SCENARIOS
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(SCENARIOS)}")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(10_240, hard % 2**63), hard))
    signal.signal(signal.SIGALRM, _overdue)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broken = []
    for name in names:
        print(f"== {name} ({os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f})", flush=True)
        with open_trial() as trial:
            signal.alarm(SCENARIOS[name])
            importlib.import_module(f"tests.load.{name}").run(trial)
            signal.alarm(0)
        broken += [f"{name}: {claim}" for claim in trial.broken]
    print("\n".join(["False:", *broken]) if broken else "Every claim holds.")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
