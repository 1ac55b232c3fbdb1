"""Large arguments, results and artifacts, and what they do to the small calls beside them."""

import multiprocessing
import statistics
import time

from .callers import McpCaller, allowed_write, prose, records
from .provider import artifact_of
from .rig import KIB, MIB, Line, Timing, add_provider, allow_writes, expect, measure, size_name

_SIZES = 16 * MIB // 10, 16 * MIB
_STALL_SECONDS = 3


def arguments(rig):
    """Over MCP, but for the write, which goes by the client under an allowance and is stored."""
    stack = rig.stack()
    allow_writes(stack)
    caller, client = McpCaller(stack.url, stack.token()), rig.client(stack)
    for name, make in (
        ("A read's arguments: text", lambda size: caller.upload(prose(size))),
        ("A read's arguments: small objects", lambda size: caller.upload(records(size))),
        ("A write's arguments: text", lambda size: allowed_write(client, prose(size))),
        ("A read's result: text", caller.download),
    ):
        for size in _SIZES:
            yield Line(name, size_name(size), measure(make(size), stack))


def artifacts(rig):
    """The call that commits random bytes, and then the client's download, which checks their digest."""
    stack = rig.stack()
    client = rig.client(stack)
    for size in 10 * KIB, 10 * MIB:
        yield from _artifact(stack, client, size)


def _artifact(stack, client, size):
    calls, data = [], artifact_of(size)

    def commit():
        calls.append(client.call("bench__artifact", {"n": size}))
        expect([reference.size for reference in calls[-1].artifacts], [size])

    yield Line("Committing an artifact", size_name(size), measure(commit, stack))
    download = measure(lambda: expect(client.artifact(calls[-1], "data"), data), stack)
    yield Line("Downloading an artifact", size_name(size), download)


def stall(rig):
    """One caller's small reads, while another process makes large calls, one after another, to another plugin."""
    stack, processes = rig.stack(), multiprocessing.get_context("spawn")
    add_provider(stack, "other")
    small = McpCaller(stack.url, stack.token()).upload("abc", "other__length")
    for kind, size in ("text", MIB), ("text", 16 * MIB), ("small objects", 16 * MIB), ("result", 16 * MIB):
        started, stop, times = processes.Event(), processes.Event(), []
        other = processes.Process(target=_call_large, args=(stack.url, stack.token(), kind, size, started, stop))
        other.start()
        try:
            expect(started.wait(120), True)
            end = time.perf_counter() + _STALL_SECONDS
            while (began := time.perf_counter()) < end:
                small()
                times.append(time.perf_counter() - began)
        finally:
            stop.set()
            other.join()
        expect(other.exitcode, 0)
        note = f"p99 {statistics.quantiles(times, n=100, method='inclusive')[98] * 1000:.0f} ms"
        note += f", slowest {max(times) * 1000:.0f} ms"
        yield Line(
            "A small read beside large ones", f"{size_name(size)}, {kind}", Timing(statistics.median(times)), note
        )


def _call_large(url, token, kind, size, started, stop):
    caller = McpCaller(url, token)
    call = caller.download(size) if kind == "result" else caller.upload((prose if kind == "text" else records)(size))
    started.set()
    while not stop.is_set():
        call()
