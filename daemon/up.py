"""Supervises a hub and a runner as two child processes.

Both start at once, so that their imports overlap; the runner then waits for the hub by itself. Each child watches its
standard input, a pipe from this process, and drains when that closes. So neither outlives this process, even if it is
killed. This process only waits, and so imports neither trio nor the daemons.
"""

import os
import queue
import random
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from urllib.parse import urlsplit

import msgspec

from gatepost.protocol.errors import Code, Problem, Refusal

from .admin.wire import Daemon
from .settings import Settings

GATEPOST = (sys.executable, "-P", "-m", "gatepost.daemon.admin")

_GRACE_SECONDS = 25  # After the drain, for providers and PostgreSQL to stop.


class Reported(Refusal):
    """A child's refusal, which it has already written to standard error."""


class _Stop(BaseException):
    pass


class Child:
    """One daemon. Once it has been ready, it is started again whenever it ends."""

    def __init__(
        self, name: Daemon, owner: str, flags: Mapping[str, Any], starts: "queue.SimpleQueue[Refusal | None]"
    ) -> None:
        self.name = name
        self._command = [*GATEPOST, name, "--json", "--tethered", f"--owner={owner}"]
        # Flags go by the environment, where `ps` does not show a database's password.
        self._settings = {f"GATEPOST_{key.upper()}": str(value) for key, value in flags.items() if value is not None}
        self._starts = starts
        self._turn = threading.Lock()
        self._stopping = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = False

    def supervise(self, free_port: bool, note: Callable[[str], None]) -> None:
        served, pause = False, 0.05
        while process := self._spawn():
            began = time.monotonic()
            with process:
                assert process.stdout
                said = msgspec.json.decode(process.stdout.readline() or b"{}")
                self._ready = bool(said) and "code" not in said
                if self._ready and not served:
                    served = True
                    if free_port:  # Agents and the runner must find it in the same place after a restart.
                        self._settings["GATEPOST_PORT"] = str(urlsplit(said["url"]).port or 0)
                    self._starts.put(None)
                status = process.wait()
            self._ready = False
            if not served:
                ended = Refusal(Code.INTERNAL, f"The {self.name} ended with status {status} before it was ready.")
                self._starts.put(Reported.of(msgspec.convert(said, Problem)) if said else ended)
                return
            pause = 0.05 if time.monotonic() - began > 10 else min(pause * 2, 5)
            if not self._stopping.wait(pause * random.uniform(0.5, 1)):
                note(f"The {self.name} ended with status {status}. Starting it again.")

    def _spawn(self) -> "subprocess.Popen[bytes] | None":
        with self._turn:
            if self._stopping.is_set():
                return None
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | self._settings,
                start_new_session=True,  # Ctrl-C reaches this process alone, which stops the two in order.
            )
            return self._process

    def reload(self) -> None:
        if self._process and self._ready:
            self._process.send_signal(signal.SIGHUP)

    def stop(self, seconds: float) -> None:
        with self._turn:
            self._stopping.set()
        if process := self._process:
            process.terminate()
            while process.poll() is None:
                try:
                    process.wait(seconds)
                except _Stop:  # A second signal cuts the drain short.
                    process.terminate()
                except subprocess.TimeoutExpired:
                    process.kill()


@contextmanager
def running_daemons(
    settings: Settings, owner: str, flags: Mapping[str, Any], note: Callable[[str], None]
) -> Iterator[None]:
    """Enters once both are ready. SIGTERM or SIGINT ends the block, and leaving it stops them."""
    starts: queue.SimpleQueue[Refusal | None] = queue.SimpleQueue()
    hub = Child("hub", owner, flags, starts)
    hidden = {"keys": settings.keys, "tls_key": settings.tls_key}  # For the sandbox to keep from providers.
    runner = Child("runner", owner, {"channel": settings.channel, **hidden}, starts)
    children = (runner, hub)  # The runner stops first, while the hub can still take its last receipts.

    def stop(*_: object) -> NoReturn:
        raise _Stop

    def reload(*_: object) -> None:
        for child in children:
            child.reload()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGHUP, reload)
    with suppress(_Stop):
        try:
            for child in reversed(children):
                free_port = child is hub and settings.port == 0
                threading.Thread(target=child.supervise, args=(free_port, note), daemon=True).start()
            for _ in children:
                if refusal := starts.get():
                    raise refusal
            yield
        finally:
            for child in children:
                child.stop(settings.drain_seconds + _GRACE_SECONDS)
