"""What the campaign does to its own processes. Each fault lasts a while, and mends what it broke before it returns."""

import random
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil
import psycopg

from gatepost.protocol.errors import Code
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.status import Status
from gatepost.protocol.requests.tokens import RevokeToken
from tests.chaos.deployment import DEADLINE_SECONDS, LEASE_SECONDS, insist
from tests.simulation.history import Fenced
from tests.support.stack import wait_until

_READING_SECONDS = 1  # A ledger says when the provider read a call, which is a little after the runner sent it.


class Faults:
    def __init__(self, deployment, history, seed, spare_devices):
        self._deployment, self._history, self._random = deployment, history, random.Random(seed)
        self._busy, self._deck = defaultdict(threading.Lock), []
        self.done, self.log = Counter(), []
        devices = deployment.devices
        self._kinds = {
            self.kill_pod: deployment.pods,
            self.stop_pod: deployment.pods,
            self.kill_database: ["database"],
            self.stop_database: ["database"],
            self.kill_redis: [deployment.redis],
            self.stop_redis: [deployment.redis],
            self.cut_link: devices,
            self.freeze_link: devices,
            self.revoke_token: devices,
            self.revoke_permission: devices,
        }
        if not spare_devices:
            own = self.kill_runner, self.stop_runner, self.kill_provider, self.revoke_device
            self._kinds |= dict.fromkeys(own, devices)

    def draw(self):
        """The next fault, to be called. Kinds are dealt like cards, so that all come up equally often."""
        self._deck = self._deck or self._random.sample(list(self._kinds), len(self._kinds))
        kind = self._deck.pop()
        target = self._random.choice(self._kinds[kind])
        seconds = self._random.uniform(0.05, self._random.choice([0.5, 0.5, 1.5 * LEASE_SECONDS]))

        def inflict():
            with self._busy[target]:
                began = time.time()
                kind(target, seconds)
                self.log.append(f"{began:.3f} to {time.time():.3f}: {kind.__name__} {getattr(target, 'name', '')}")
                self.done[kind.__name__] += 1

        return inflict

    def kill_pod(self, pod, seconds):
        _kill(pod)
        time.sleep(seconds)
        wait_until(lambda: _starts(pod))  # It refuses to while the database is away.

    def stop_pod(self, pod, seconds):
        _pause([pod.process], seconds)

    def kill_database(self, _, seconds):
        """Its supervisor starts it again."""
        _signal(self._deployment.database_processes(), signal.SIGKILL)
        wait_until(lambda: _accepts(self._deployment.dsn))

    def stop_database(self, _, seconds):
        _pause(self._deployment.database_processes(), seconds)

    def kill_redis(self, redis, seconds):
        redis.kill()
        time.sleep(seconds)
        redis.start()

    def stop_redis(self, redis, seconds):
        _pause([redis.process], seconds)

    def cut_link(self, device, seconds):
        device.balancer.cut()

    def freeze_link(self, device, seconds):
        """One way or both. Nobody is told: the lease has to find it."""
        device.balancer.freeze(*random.choice([(True, True), (True, False), (False, True)]))

    def revoke_token(self, device, seconds):
        token = device.tokens[0]
        if self._ask(RevokeToken(token["name"]), Code.NOT_FOUND):
            self._fence(device, token=token["id"])
        device.tokens = [*device.tokens[1:], self._deployment.new_token(device)]

    def revoke_permission(self, device, seconds):
        began = time.time()
        self._ask(SetPermission("fx__write", "deny", device=device.name))
        self._fence(device, before=began)
        self._ask(SetPermission("fx__write", "ask", device=device.name))

    def kill_runner(self, device, seconds):
        _kill(device.runner)
        self._history.harm(device.name, time.time(), DEADLINE_SECONDS)
        device.runner.start()

    def stop_runner(self, device, seconds):
        _pause([device.runner.process], seconds)

    def kill_provider(self, device, seconds):
        pid = wait_until(lambda: device.ask("runner", Status())["plugins"][0]["pid"])
        _signal([p for p in psutil.Process(device.runner.pid).children(recursive=True) if p.pid == pid], signal.SIGKILL)
        self._history.harm(device.name, time.time(), DEADLINE_SECONDS)

    def revoke_device(self, device, seconds):
        deployment = self._deployment
        self._ask(RevokeDevice(device.name))
        self._fence(device, before=time.time())
        self._history.harm(
            device.name, time.time(), 4 * DEADLINE_SECONDS
        )  # No receipt that it still holds will be taken.
        while not insist(lambda: deployment.enrol(device), Code.CONFLICT):
            self._ask(RevokeDevice(device.name))
        deployment.new_tokens(device)

    def _ask(self, request, done_already=None):
        return insist(lambda: self._deployment.ask(request), done_already)

    def _fence(self, device, **scope):
        self._history.fences.append(Fenced(device.name, time.time() + _READING_SECONDS, **scope))


def _kill(daemon):
    assert daemon.process.poll() is None, f"It had ended by itself: see {daemon.log_file}"
    daemon.kill()


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _pause(processes, seconds):
    try:
        _signal(processes, signal.SIGSTOP)
        time.sleep(seconds)
    finally:
        _signal(processes, signal.SIGCONT)


def _starts(pod):
    try:
        return pod.start()
    except AssertionError:
        pod.kill()
        return False


def _accepts(dsn):
    with suppress(psycopg.OperationalError), psycopg.connect(dsn):
        return True
    return False
