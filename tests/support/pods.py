"""A real Redis, and pods that share it with a database and a key folder."""

import socket
import subprocess
import tempfile
from pathlib import Path

from gatepost.daemon.runner.enrolment import move_hub
from tests.support.agent import Agent
from tests.support.outside import program
from tests.support.stack import Stack, wait_until


class Redis:
    """On a Unix socket, with Redis's own default limits unless `options` say otherwise."""

    def __init__(self, *options):
        self._options = [*map(str, options)]
        self._folder = tempfile.TemporaryDirectory(prefix="redis-", dir="/tmp")  # A socket's path must be short.
        self.path = Path(self._folder.name) / "socket"
        self.url = f"unix://{self.path}"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()

    def start(self):
        arguments = ["--port", "0", "--unixsocket", self.path, "--save", "", "--dir", self._folder.name]
        command = [program("redis-server"), *arguments, *self._options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: self.path.exists() and self.command("PING") == b"PONG")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def command(self, *words):
        with self.connect(*words) as stream:
            return read_reply(stream)

    def connect(self, *words):
        """Sends one command, and gives the stream of its replies."""
        words = [word if isinstance(word, bytes) else word.encode() for word in words]
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(60)
            client.connect(str(self.path))
            client.sendall(b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words))
            return client.makefile("rb")

    def published(self):
        """How many messages it has been given."""
        return int(self.command("INFO", "commandstats").partition(b"publish:calls=")[2].split(b",")[0] or 0)


def read_reply(stream):
    line = stream.readline()[:-2]
    if line.startswith(b"*"):
        return [read_reply(stream) for _ in range(int(line[1:]))]
    if line.startswith(b"$"):
        return stream.read(int(line[1:]) + 2)[:-2]
    return int(line[1:]) if line.startswith(b":") else line[1:]


class Cluster:
    """Two pods, started together on an empty database. The device is on `near`, so calls to `far` cross Redis."""

    def __init__(self, machines, dsn, redis, env=None):
        self.redis, self._machines = redis, machines
        self.keys = machines().folder / "keys"
        self.env = {
            "GATEPOST_DATABASE": dsn,
            "GATEPOST_REDIS": redis.url,
            "GATEPOST_KEYS": str(self.keys),
            "GATEPOST_APPROVAL_WAIT": "0",
        } | (env or {})
        self.near, self.far = machines(env=self.env), machines(env=self.env)
        for hub in [host.spawn("hub") for host in (self.near, self.far)]:
            hub.wait_ready()
        self.stack = Stack(machines, self.near, "me")
        self.stack.add_fixture()
        self.device, self.sql, self.ledger = self.stack.device, self.stack.sql, self.stack.ledger

    def agent(self, host, token=None):
        return Agent(host.daemons[0].url, token or self.stack.token())

    def point_device_at(self, host):
        """As a load balancer would, for the device's next link."""
        move_hub(self.device.home, host.daemons[0].url)
