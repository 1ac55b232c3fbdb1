"""Real `gatepost` processes for end-to-end tests. Everything here blocks; from trio, use `trio.to_thread.run_sync`.

    def test_echo(stack):                      # its own owner and device, on the session's shared hub
        stack.add_fixture()                    # the fixture server, as the plugin `fx`
        agent = stack.agent()                  # a new token, and a caller that holds it
        assert agent.call("fx__echo", text="hi").text == "hi"
        assert stack.cli("calls")[0]["state"] == "succeeded"

`make_stack(hub_flags=..., env=...)` gives a stack with a hub of its own, for tests that stop or configure it.
`module_stack` is shared by one module's tests. `machines()` makes bare homes. A failed test shows every daemon's log.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
import trio
from psycopg.rows import dict_row

from gatepost.daemon.admin import client
from gatepost.daemon.home import Home
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, Shell
from gatepost.protocol.requests.status import Status
from gatepost.protocol.requests.tokens import CreateToken
from tests.support import fixture_server
from tests.support.agent import Agent

GATEPOST = Path(sys.executable).with_name("gatepost")
PATIENCE = 60

_numbers = itertools.count(1)
_live = []


def wait_until(condition, seconds=PATIENCE):
    """The first true value of `condition()`. A refusal or a refused connection counts as not yet."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while True:
        try:
            if last := condition():
                return last
        except (Refusal, ConnectionError) as error:
            last = error
        assert time.monotonic() < deadline, f"Still {last!r} after {seconds} s"
        time.sleep(pause := min(pause * 1.5, 0.1))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Daemon:
    """`gatepost up`, `hub` or `runner`. `ready` is its ready line. It keeps its port when it is started again."""

    def __init__(self, machine, arguments, env):
        self.arguments = [*map(str, arguments)]
        self.env = env
        self.log_file = machine.folder / f"{arguments[0]}-{next(_numbers)}.log"
        self.process = self.ready = None
        self._machine = machine

    @property
    def pid(self):
        return self.process.pid

    @property
    def url(self):
        return self.ready["url"]

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def start(self):
        return self.spawn().wait_ready()

    def spawn(self):
        arguments = self.arguments
        if arguments[0] != "runner" and "--port" not in arguments:
            arguments = [*arguments, "--port", str(urlsplit(self.url).port if self.ready else 0)]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [self._machine.program, *arguments, "--json"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._machine.env | self.env,
                cwd=self._machine.folder,
            )
        return self

    def wait_ready(self):
        assert connection.wait([self.process.stdout], PATIENCE), f"It never became ready:\n{self.log}"
        line = self.process.stdout.readline()
        assert line and "code" not in json.loads(line), f"It did not start: {line}\n{self.log}"
        self.ready = json.loads(line)
        return self

    def stop(self, number=signal.SIGTERM):
        """Its exit status."""
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()


class Machine:
    """One GATEPOST_HOME. `folder` is its working folder, beside the home, and free for a test's own files."""

    def __init__(self, folder, env=None, program=GATEPOST):
        self.folder, self.program = folder, program
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GATEPOST_")}
        self.env = inherited | {
            "GATEPOST_HOME": str(folder / "home"),
            "GATEPOST_DESKTOP_NOTICES": "false",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",  # Never the developer's own keyring.
            **(env or {}),
        }
        self.home = Home(Path(self.env["GATEPOST_HOME"]).resolve(), self.env.get("GATEPOST_CHANNEL", "stable"))
        self.daemons = []

    def run(self, *arguments, input="", env=None):
        """The finished process, with its output as text."""
        return subprocess.run(
            [self.program, *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
            env=self.env | (env or {}),
            cwd=self.folder,
            timeout=PATIENCE,
        )

    def cli(self, *arguments, status=0, **options):
        """The command's JSON document. With `status=1` that is its refusal: `code`, `message` and `remedy`."""
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        done = self.run(*arguments[:cut], "--json", *arguments[cut:], **options)
        assert done.returncode == status and "Traceback" not in done.stderr, (arguments, done.stdout, done.stderr)
        return json.loads(done.stdout)

    def ask(self, daemon, request, owner="me"):
        """An answer straight from the admin socket, with no process to start. It raises a `Refusal`."""
        return json.loads(client.ask(self.home, daemon, request, owner, timeout=PATIENCE))

    def spawn(self, *arguments, env=None):
        self.daemons.append(daemon := Daemon(self, arguments, env or {}))
        return daemon.spawn()

    def start(self, *arguments, env=None):
        return self.spawn(*arguments, env=env).wait_ready()

    def wait_connected(self):
        wait_until(lambda: self.ask("runner", Status())["link"] == "connected")

    def sql(self, query, *parameters):
        """Rows, as dicts, from the database of the hub that this machine runs."""
        from gatepost.daemon.hub.database.embedded import embedded_dsn

        dsn = self.env.get("GATEPOST_DATABASE") or embedded_dsn(self.home.hub / "database", self.home.sockets)
        with psycopg.connect(dsn, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description is not None else []


class Machines:
    """Makes machines and stacks, and stops all of their daemons at the end."""

    def __init__(self, tmp_path_factory):
        self._folders = tmp_path_factory
        self.made = []

    def __call__(self, kind=Machine, **options):
        self.made.append(machine := kind(self._folders.mktemp("m"), **options))
        return machine

    def __enter__(self):
        _live.append(self)
        return self

    def __exit__(self, *_):
        _live.remove(self)
        for machine in reversed(self.made):
            for daemon in reversed(machine.daemons):
                with suppress(subprocess.TimeoutExpired):
                    daemon.stop()


class Device(Machine):
    """An enrolled machine. `cli` runs here, so an owner's commands pass through its runner."""

    name = runner = None

    def add_fixture(self, name="fx", *server_flags, flags=(), era="legacy"):
        """Adds the fixture server, with `flags` for `plugin add`. It may write to `files`, which holds its ledger."""
        command = fixture_server.command(*server_flags, era=era, ledger=self.files / f"{name}.ledger")
        if not flags:  # The same, with no process to start.
            options = Options(read=(str(fixture_server.FOLDER),), write=(str(self.files),))
            shell = Shell(str(self.folder), self.env["PATH"])
            return self.ask("runner", AddPlugin(name, FromCommand(tuple(command)), shell, options))
        grants = ("--read", fixture_server.FOLDER, "--write", self.files)
        return self.cli("plugin", "add", name, "--yes", *grants, *flags, "--", *command)

    @property
    def files(self):
        (folder := self.folder / "files").mkdir(exist_ok=True)
        return folder

    def ledger(self, tool=None, plugin="fx"):
        return fixture_server.read_ledger(self.files / f"{plugin}.ledger", tool)


class Stack:
    """One owner on a hub, with a first device. `hub` and `runner` are daemons; `host` and `device` their machines."""

    def __init__(self, machines, host, owner, env=None):
        self._machines, self._env = machines, env
        self.host, self.hub, self.owner = host, host.daemons[0], owner
        self.device = self.add_device("laptop")
        self.runner = self.device.runner
        self.add_fixture, self.ledger, self.files = self.device.add_fixture, self.device.ledger, self.device.files
        self.sql = host.sql

    @property
    def url(self):
        return self.hub.url

    def add_device(self, name, owner_commands=True, env=None):
        """Another connected device of this owner."""
        device = self._machines(kind=Device, env=(self._env or {}) | (env or {}))
        code = self.ask(Pair(owner_commands))["code"]
        if urlsplit(self.url).scheme == "https":  # Only a process of its own has the device's SSL_CERT_FILE.
            device.cli("enroll", code, "--name", name)
        else:
            _enrol(device.home, code, name)
        device.name, device.runner = name, device.start("runner")
        device.wait_connected()
        return device

    def cli(self, *arguments, **options):
        """A command on the hub's host, for this owner. Plugin commands belong on a device: `stack.device.cli`."""
        return self.host.cli(*arguments, "--owner", self.owner, **options)

    def run(self, *arguments, **options):
        return self.host.run(*arguments, "--owner", self.owner, **options)

    def ask(self, request):
        """An owner's operation, straight at the hub's admin socket."""
        return self.host.ask("hub", request, self.owner)

    def token(self, name=None, device="laptop", tools=("*",)):
        return self.ask(CreateToken(name or f"agent{next(_numbers)}", device, tuple(tools)))["token"]

    def agent(self, name=None, **options):
        return Agent(self.url, self.token(name, **options))


def _enrol(home, code, name):
    """In this process, which has done the imports already, and in a thread, in case the test runs under trio."""
    from gatepost.daemon.runner.enrolment import enrol

    with ThreadPoolExecutor(1) as pool:
        pool.submit(trio.run, enrol, home, code, name).result()


@pytest.fixture
def machines(tmp_path_factory):
    with Machines(tmp_path_factory) as made:
        yield made


@pytest.fixture(scope="session")
def shared_hub(tmp_path_factory, postgres):
    """A machine with a running hub. It answers a waiting write at once, so that no test waits for that."""
    with Machines(tmp_path_factory) as made:
        host = made(env={"GATEPOST_DATABASE": postgres.new_database(), "GATEPOST_APPROVAL_WAIT": "0"})
        host.start("hub")
        yield host


@pytest.fixture
def stack(machines, shared_hub):
    return Stack(machines, shared_hub, f"owner{next(_numbers)}")


@pytest.fixture(scope="module")
def module_stack(tmp_path_factory, shared_hub):
    with Machines(tmp_path_factory) as made:
        yield Stack(made, shared_hub, f"owner{next(_numbers)}")


@pytest.fixture
def make_stack(machines, request):
    def make(hub_flags=(), env=None, embedded=False):
        """`env` goes to hub and devices. Its database is a new one on the session's server, unless `embedded`."""
        database = {} if embedded else {"GATEPOST_DATABASE": request.getfixturevalue("postgres").new_database()}
        host = machines(env=database | (env or {}))
        host.start("hub", *hub_flags)
        return Stack(machines, host, "me", env)

    return make


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for daemon in (daemon for made in _live for machine in made.made for daemon in machine.daemons):
            report.sections.append((str(daemon.log_file), daemon.log[-6000:]))
    return report
