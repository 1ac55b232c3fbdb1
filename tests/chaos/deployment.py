"""Two pods, Redis, PostgreSQL and three devices, all real processes. Each device has a balancer of its own."""

import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import trio
from psycopg.conninfo import conninfo_to_dict

from gatepost.daemon.runner.enrolment import enrol, move_hub
from gatepost.protocol.errors import Code, Refusal, Retry
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, Shell
from gatepost.protocol.requests.tokens import CreateToken
from tests.simulation.history import Effect
from tests.support.pods import Redis
from tests.support.postgres import running_postgres
from tests.support.relay import Relay
from tests.support.stack import PATIENCE, Device, Machines

PROVIDER = Path(__file__).resolve().with_name("provider.py")
LEASE_SECONDS, DEADLINE_SECONDS = 3, 8
_SETTINGS = {
    "LEASE_SECONDS": LEASE_SECONDS,
    "CALL_DEADLINE": DEADLINE_SECONDS,
    "APPROVAL_WAIT": 0,
    "APPROVAL_LAPSE": 10,
    "DRAIN_SECONDS": 1,
    "LOG_FORMAT": "json",
}


class Balancer(Relay):
    """Takes each new connection to either pod."""

    def __init__(self, urls):
        self._ports = [urlsplit(url).port for url in urls]
        super().__init__(urls[0])

    _target = property(lambda self: ("127.0.0.1", random.choice(self._ports)), lambda self, _: None)


class Deployment:
    def __init__(self, folder, stack):
        self._folder, self._numbers = folder, count()
        self.dsn = stack.enter_context(running_postgres()).dsn
        self.redis = stack.enter_context(Redis())
        machines = stack.enter_context(Machines(self))
        env = {f"GATEPOST_{name}": str(value) for name, value in _SETTINGS.items()}
        shared = {"GATEPOST_DATABASE": self.dsn, "GATEPOST_REDIS": self.redis.url, "GATEPOST_KEYS": f"{folder}/keys"}
        self.hosts = [machines(env=env | shared) for _ in range(2)]
        self.pods = [pod.wait_ready() for pod in [host.spawn("hub") for host in self.hosts]]
        self.devices = [machines(Device, env=env) for _ in range(3)]
        for device, name in zip(self.devices, ("laptop", "desktop", "server"), strict=True):
            device.name, device.balancer = name, stack.enter_context(Balancer([pod.url for pod in self.pods]))
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._set_up, self.devices))
        self.daemons = [*self.pods, *(device.runner for device in self.devices)]

    def mktemp(self, prefix):
        return Path(tempfile.mkdtemp(prefix=prefix, dir=self._folder))

    def ask(self, request):
        """An owner's operation, at either pod."""
        return random.choice(self.hosts).ask("hub", request)

    def enrol(self, device):
        trio.run(enrol, device.home, self.ask(Pair())["code"], device.name)
        move_hub(device.home, device.balancer.url)
        return True

    def new_token(self, device):
        return insist(lambda: self.ask(CreateToken(f"agent{next(self._numbers)}", device.name)))

    def new_tokens(self, device):
        """Several, since one token's intents are made one at a time."""
        device.tokens = [self.new_token(device) for _ in range(6)]

    def database_processes(self):
        """The server that this campaign started, and its backends."""
        folder = Path(conninfo_to_dict(self.dsn)["host"]).parents[1]
        server = psutil.Process(int((folder / "database/data/postmaster.pid").read_text().split()[0]))
        return [server, *(child for child in server.children() if child.name() == "postgres")]

    def read_ledgers(self, history):
        history.effects, history.events = [], []
        for device in self.devices:
            for entry in map(json.loads, (device.files / "ledger").read_text().split("\n")[:-1]):
                if "event" in entry:
                    history.events.append((device.name, entry["event"]))
                else:
                    history.effects.append(Effect(device=device.name, **entry))

    def _set_up(self, device):
        self.enrol(device)
        device.runner = device.start("runner")
        device.wait_connected()
        command = FromCommand((sys.executable, "-IS", str(PROVIDER), str(device.files / "ledger")))
        grants = Options(read=(str(PROVIDER),), write=(str(device.files),))
        device.ask("runner", AddPlugin("fx", command, Shell(str(device.folder), device.env["PATH"]), grants))
        self.new_tokens(device)


def insist(attempt, done_already=None):
    """Repeats a command until a pod answers. None if an attempt whose answer was lost had done it."""
    patience = time.monotonic() + 2 * PATIENCE
    while True:
        try:
            return attempt()
        except Refusal as refusal:
            if refusal.code is done_already:
                return None
            passing = refusal.code.retry is Retry.SAFE or refusal.code in (Code.NOT_RUNNING, Code.TRANSPORT)
            if not passing or time.monotonic() > patience:
                raise
        time.sleep(0.2)


@contextmanager
def open_deployment(folder):
    with ExitStack() as stack:
        yield Deployment(folder, stack)
