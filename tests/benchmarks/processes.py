"""Starts and stops the programs that a benchmark runs, and weighs them."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ECHO_SERVER = Path(__file__).with_name("echo_server.py")
_START_SECONDS = 180


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, log, *, port=None, **options):
    """Runs a program with its output in `log`, and enters once it listens on `port`."""
    with open(log, "ab") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "cwd": log.parent, **options}
        process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        if port:
            _await_port(process, port, log)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def failure(what, log):
    return RuntimeError(f"{what}. Its log ends:\n{log.read_text(errors='replace')[-2000:]}")


def memory_mib(pids):
    """Proportional set size, so that shared pages count once. macOS has only the unique set size."""
    sizes = (psutil.Process(pid).memory_full_info() for pid in pids)
    return sum(getattr(size, "pss", size.uss) for size in sizes) / 2**20


def family(process):
    """The ids of a process and its descendants, but for the echo server."""
    root = psutil.Process(process.pid)
    members = [root, *root.children(recursive=True)]
    return [member.pid for member in members if member.cmdline()[1:] != [str(ECHO_SERVER)]]


def _await_port(process, port, log):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise failure(f"{process.args[0]} never listened", log)
