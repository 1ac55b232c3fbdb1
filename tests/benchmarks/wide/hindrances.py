"""A slow disk and a slow link: how many flushes and round trips a call waits for."""

import queue
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from gatepost.daemon.hub.database import embedded
from tests.support.outside import program
from tests.support.postgres import running_postgres
from tests.support.relay import Relay

from .callers import McpCaller, allowed_write, prose
from .rig import MIB, Line, allow_writes, expect, measure

_FLUSH_SECONDS, _ROUND_TRIP_SECONDS, _AT_ONCE = 0.01, 0.05, 32


class _DistantRelay(Relay):
    """Holds all that it carries for half a round trip, and limits no rate."""

    def _pump(self, source, sink):
        held = queue.SimpleQueue()

        def deliver():
            with suppress(OSError):
                for due, data in iter(held.get, None):
                    time.sleep(max(due - time.monotonic(), 0))
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        threading.Thread(target=deliver, daemon=True).start()
        with suppress(OSError):
            while data := source.recv(MIB):
                held.put((time.monotonic() + _ROUND_TRIP_SECONDS / 2, data))
        held.put(None)


def disk(rig):
    """A library, built now and preloaded, delays each flush by PostgreSQL and by the runner. Linux only."""
    library, source = rig.mktemp("shim") / "slow_flush.so", Path(__file__).with_name("slow_flush.c")
    delay = f"-DDELAY={_FLUSH_SECONDS * 1e6:.0f}"
    subprocess.run([program("cc"), "-shared", "-fPIC", delay, "-o", library, source], check=True)
    account = embedded.find_account()  # The server inherits no variable, so it goes on its command line.
    preloading = replace(account, prefix=(*account.prefix, "env", f"LD_PRELOAD={library}"))
    with patch.object(embedded, "find_account", lambda: preloading):
        postgres = rig.enter(running_postgres())
    stack = rig.stack({"LD_PRELOAD": str(library)}, postgres)
    [server] = stack.sql("SELECT pg_read_file('/proc/self/maps') AS maps")
    for maps in server["maps"], Path(f"/proc/{stack.runner.pid}/maps").read_text():
        expect(library.name in maps, True)
    for name, timing in _calls(rig, stack):
        yield Line("A disk that takes 10 ms to flush", name, timing, f"{timing.wall / _FLUSH_SECONDS:.1f} flushes long")


def link(rig):
    """A relay on loopback, between the runner and the hub, delays each direction by 25 ms."""
    stack = rig.stack()
    rig.enter(_DistantRelay(stack.url)).carry(stack.device)
    large = McpCaller(stack.url, stack.token()).upload(prose(MIB))
    for name, timing in *_calls(rig, stack), ("a read of 1 MiB", measure(large, stack)):
        note = f"{timing.wall / _ROUND_TRIP_SECONDS:.1f} round trips long"
        yield Line("A link with a round trip of 50 ms", name, timing, note)


def _calls(rig, stack):
    """By the client. A write runs under an allowance."""
    allow_writes(stack)
    client, pool = rig.client(stack), rig.enter(ThreadPoolExecutor(_AT_ONCE))

    def together(call):
        for future in [pool.submit(call) for _ in range(_AT_ONCE)]:
            future.result()

    def read():
        expect(client.call("bench__length", {"value": "abc"}).text, "3")

    for name, call in ("read", read), ("write", allowed_write(client)):
        yield f"a {name}", measure(call, stack)
        yield f"{_AT_ONCE} {name}s at once", measure(lambda call=call: together(call), stack)
