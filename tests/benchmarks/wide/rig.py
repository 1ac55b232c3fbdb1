"""What the rows share: real daemons on their defaults, and one way to time something."""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from gatepost import Client
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, Shell
from tests.support.postgres import running_postgres
from tests.support.stack import Machines, Stack

KIB, MIB = 1024, 1024 * 1024
PROVIDER = Path(__file__).with_name("provider.py")

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 1, 3, 2000


class Timing(NamedTuple):
    """Seconds: the median, and each daemon's mean CPU time for a whole round."""

    wall: float
    hub: float | None = None
    runner: float | None = None


class Line(NamedTuple):
    measure: str
    input: str
    timing: Timing
    note: str = ""


class Rig:
    def __init__(self, root, postgres):
        self._root, self.postgres = root, postgres

    def mktemp(self, name):
        return Path(tempfile.mkdtemp(prefix=name, dir=self._root))

    @contextmanager
    def row(self):
        """Whatever a row starts ends with it, so that it slows no other."""
        with ExitStack() as self._closing, Machines(self) as self.machines:
            yield

    def enter(self, context):
        return self._closing.enter_context(context)

    def stack(self, env=None, postgres=None):
        """A hub and a runner, with the provider as `bench`. A write that must wait is answered at once."""
        database = {"GATEPOST_DATABASE": (postgres or self.postgres).new_database()}
        host = self.machines(env={"GATEPOST_APPROVAL_WAIT": "0"} | database | (env or {}))
        host.start("hub")
        stack = Stack(self.machines, host, "me", env)
        add_provider(stack)
        return stack

    def client(self, stack, url=None):
        return self.enter(Client(url or stack.url, stack.token()))


@contextmanager
def open_rig():
    with tempfile.TemporaryDirectory() as root, running_postgres() as postgres:
        yield Rig(root, postgres)


def add_provider(stack, name="bench", more_tools=0):
    source = FromCommand((sys.executable, "-IS", str(PROVIDER), str(more_tools)))
    shell = Shell(str(stack.device.folder), stack.device.env["PATH"])
    stack.device.ask("runner", AddPlugin(name, source, shell, Options(read=(str(PROVIDER),), network=False)))


def allow_writes(stack):
    stack.ask(SetPermission("bench__*", "allow", 3600))


def expect(found, wanted):
    """Every reply goes through this, so that no figure is that of a refusal."""
    if found != wanted:
        raise AssertionError(f"Got {str(found)[:500]}, and not {str(wanted)[:500]}")


def size_name(size):
    unit, name = (MIB, "MiB") if size >= MIB else (KIB, "KiB") if size >= KIB else (1, "bytes")
    return f"{size / unit:.3g} {name}"


def measure(action, stack=None, hubs=None):
    """Runs it once to warm up, then for a second and at least three times."""
    action()
    return _rounds(action, stack, hubs, _FEWEST_ROUNDS, _SECONDS)


def measure_once(action, stack=None):
    return _rounds(action, stack, None, 1, 0)


def _rounds(action, stack, hubs, fewest, seconds):
    """An action that returns a number has timed the part that matters itself."""
    groups = (hubs or [stack.hub], [stack.runner]) if stack else ()
    before, times, end = list(map(_cpu, groups)), [], time.perf_counter() + seconds
    while len(times) < fewest or (time.perf_counter() < end and len(times) < _MOST_ROUNDS):
        began = time.perf_counter()
        own = action()
        times.append(time.perf_counter() - began if own is None else own)
    spent = [(_cpu(group) - then) / len(times) for group, then in zip(groups, before, strict=True)]
    return Timing(statistics.median(times), *spent)


def _cpu(daemons):
    running = (daemon for daemon in daemons if daemon.process.poll() is None)
    return sum(sum(psutil.Process(daemon.pid).cpu_times()[:2]) for daemon in running)
