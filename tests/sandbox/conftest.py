import json
import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gatepost.daemon.home import Home, private_folder
from gatepost.daemon.runner.sandbox import Grants, Sandbox, landlock, resolve_command

PROBE = Path(__file__).with_name("probe.py").read_text()


class Machine:
    """A home folder with Gatepost's state inside it, and a way to try things as a provider."""

    def __init__(self, user, mechanism):
        self.user = user
        self.mechanism = mechanism
        self.home = Home(user / ".local/state/gatepost", "stable")
        self.key = private_folder(self.home.device) / "key"
        self.key.write_text("the device's key")
        self.folder = self.home.device / "plugins/one"
        self.diary = user / "diary"
        self.diary.write_text("private")
        self.project = user / "project"
        self.project.mkdir()
        self.sandbox = Sandbox(self.home, mechanism)

    def launch(self, argv, grants=None, **options):
        command = resolve_command([*map(str, argv)], self.project, os.environ["PATH"])
        return self.sandbox.launch(command, grants or Grants(), folder=self.folder, **options)

    async def output(self, argv, grants=None, **options):
        async with self.launch(argv, grants, **options) as process:
            output = b"".join([chunk async for chunk in process.stdout])
            assert await process.wait() == 0, await process.stderr.receive_some()
        return output.decode()

    async def attempts(self, grants, *actions, **options):
        """For each action of probe.py: None if it worked, else the error's text."""
        argv = [sys.executable, "-I", "-S", "-c", PROBE, json.dumps(actions, default=str)]
        return json.loads(await self.output(argv, grants, **options))

    async def expect(self, grants, *, can=(), cannot=(), **options):
        errors = await self.attempts(grants, *can, *cannot, **options)
        worked = [action for action, error in zip([*can, *cannot], errors, strict=True) if error is None]
        assert worked == list(can), errors


@pytest.fixture
def user(tmp_path, monkeypatch):
    folder = tmp_path / "me"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(params=["bubblewrap", "landlock"])
def machine(request, user):
    return Machine(user, request.param)


@pytest.fixture
def kernel(monkeypatch):
    """Uses no more of Landlock than an older kernel has. The kernel enforces those rules as the older one would."""
    actual = landlock.kernel_version()
    return lambda version: monkeypatch.setattr(landlock, "kernel_version", lambda: min(version, actual))


@pytest.fixture
def listen(monkeypatch):
    """Opens a Unix socket at a path of any length, or with an abstract name."""
    with ExitStack() as stack:

        def open_socket(address, kind=socket.SOCK_STREAM):
            server = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
            with monkeypatch.context() as patch:
                if isinstance(address, Path):
                    patch.chdir(address.parent)
                server.bind(getattr(address, "name", address))
            if kind == socket.SOCK_STREAM:
                server.listen()
            return address

        yield open_socket
