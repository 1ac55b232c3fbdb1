"""Runs trio code so that its seed decides everything: the clocks, the scheduler, threads and every random byte."""

import random
from contextlib import ExitStack
from contextvars import ContextVar
from unittest.mock import patch

import trio
import trio.testing

EPOCH = 1_900_000_000

_held = ContextVar("held")


def now():
    """Simulated seconds since 1970."""
    return EPOCH + trio.current_time()


def hold_thread(seconds):
    """From code that would run in a thread: makes it take this much longer. On the loop itself it does nothing."""
    _held.get([]).append(seconds)


async def latency():
    await trio.sleep(random.expovariate(1000))


async def _run_inline(function, *arguments, **_):
    with trio.CancelScope(shield=True):
        await latency()
        token = _held.set(holds := [])
        try:
            return function(*arguments)
        finally:
            _held.reset(token)
            await trio.sleep(sum(holds))
            await latency()


def run(seed, main):
    clock, entropy = trio.testing.MockClock(autojump_threshold=0), random.Random(f"bytes {seed}")

    def nanoseconds(*_):
        return EPOCH * 10**9 + round(clock.current_time() * 1e9)

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        for target, replacement in {
            "time.time": lambda: nanoseconds() / 1e9,
            "time.time_ns": nanoseconds,
            "time.clock_gettime_ns": nanoseconds,
            "os.urandom": entropy.randbytes,
            "random._urandom": entropy.randbytes,
            "trio.to_thread.run_sync": _run_inline,
            "trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING": True,  # What pytest-trio sets for Hypothesis.
            "trio._core._run._r": random.Random(f"order {seed}"),
        }.items():
            stack.enter_context(patch(target, replacement))
        return trio.run(main, clock=clock)
