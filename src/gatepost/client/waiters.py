"""How a thread, an asyncio task or a trio task waits for an answer from the connection's thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import trio

Schedule = Callable[..., Any]


class Waiter(NamedTuple):
    wait: Callable[[], Awaitable[object]]
    wake: Callable[[], None]
    schedule: Schedule | None
    """Runs a function on the waiter's event loop, from any thread."""


def thread_waiter() -> Waiter:
    """Its `wait` blocks and never suspends, so a coroutine that awaits nothing else needs no event loop."""
    lock = threading.Lock()
    lock.acquire()

    async def wait() -> None:
        lock.acquire()

    return Waiter(wait, lock.release, None)


def task_waiter() -> Waiter:
    if trio.lowlevel.in_trio_task():
        event = trio.Event()
        return Waiter(event.wait, event.set, trio.lowlevel.current_trio_token().run_sync_soon)
    other = asyncio.Event()
    return Waiter(other.wait, other.set, asyncio.get_running_loop().call_soon_threadsafe)


def wake_all(waiters: Iterable[Waiter]) -> None:
    """Each event loop is roused once, however many of its tasks wait."""
    loops: dict[Schedule | None, list[Waiter]] = {}
    for waiter in waiters:
        loops.setdefault(waiter.schedule, []).append(waiter)
    for schedule, theirs in loops.items():
        if schedule is None:
            _wake(theirs)
        else:
            with suppress(RuntimeError):  # The loop has ended, and its tasks with it.
                schedule(_wake, theirs)


def _wake(waiters: list[Waiter]) -> None:
    for waiter in waiters:
        waiter.wake()
