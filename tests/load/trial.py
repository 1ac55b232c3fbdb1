"""One scenario's machines and claims."""

import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.benchmarks.load import Target
from tests.support.stack import Machines, Stack

MIB = 2**20


class Trial:
    def __init__(self, folder):
        self.machines, self.broken = Machines(self), []
        self._folder = folder

    def mktemp(self, prefix):
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self._folder))

    def stack(self, **env):
        """A hub with its embedded database and default limits, and one device."""
        host = self.machines(env=env)
        host.start("hub")
        return Stack(self.machines, host, "me")

    def note(self, text):
        print(f"      {text}", flush=True)

    def claim(self, holds, text):
        """A false claim fails the run at its end, so that the other figures are still taken."""
        print(f"{'ok' if holds else 'FALSE':<5} {text}", flush=True)
        if not holds:
            self.broken.append(text)


@contextmanager
def open_trial():
    with tempfile.TemporaryDirectory(prefix="load-", dir="/tmp") as folder:  # A socket's path must be short.
        trial = Trial(folder)
        with trial.machines:
            try:
                yield trial
            except BaseException:
                for daemon in _daemons(trial):
                    print(f"-- {daemon.log_file.name}\n{daemon.log[-3000:]}", file=sys.stderr)
                raise
        faults = [daemon.log[daemon.log.find("Traceback") :] for daemon in _daemons(trial) if "Traceback" in daemon.log]
        trial.claim(not faults, "no daemon logged a fault" + "".join(f"\n{fault[:3000]}" for fault in faults))


def _daemons(trial):
    return [daemon for machine in trial.machines.made for daemon in machine.daemons]


def target(stack, tool, token=None):
    return Target(stack.url + "/mcp", tool, {"Authorization": f"Bearer {token or stack.token()}"})


def resident_mib(daemon):
    return psutil.Process(daemon.pid).memory_info().rss / MIB


def cpu_seconds(daemon):
    return sum(psutil.Process(daemon.pid).cpu_times()[:2])


class Growth:
    """How far a daemon's resident memory rises during the block, sampled every 2 ms."""

    def __init__(self, daemon):
        self._process, self._over, self.mib = psutil.Process(daemon.pid), threading.Event(), 0

    def __enter__(self):
        self._watcher = threading.Thread(target=self._watch, args=[self._process.memory_info().rss])
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._watcher.join()

    def _watch(self, before):
        while not self._over.wait(0.002):
            self.mib = max(self.mib, (self._process.memory_info().rss - before) / MIB)
