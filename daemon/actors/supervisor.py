"""Runs actors, and restarts one that meets a passing failure. Any other failure ends the daemon."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import structlog
import trio

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.status import ActorView

from .mailbox import Mailbox

log = structlog.get_logger()

_STUCK_SECONDS = 120


class Backoff:
    """Jittered delays that double up to a cap."""

    def __init__(self, first: float = 0.05, cap: float = 10.0) -> None:
        self._first = self._next = first
        self._cap = cap

    def reset(self) -> None:
        self._next = self._first

    async def sleep(self) -> None:
        delay, self._next = self._next, min(self._next * 2, self._cap)
        await trio.sleep(delay * random.uniform(0.5, 1))


class Actor:
    """A node of the tree. It runs a coroutine, or only groups others."""

    def __init__(self, name: str, nursery: trio.Nursery, mailbox: Mailbox[Any] | None = None) -> None:
        self.name = name
        self.restarts = 0
        self._nursery = nursery
        self._mailbox = mailbox
        self._children: list[Actor] = []
        self._scope = trio.CancelScope()
        self._ended = trio.Event()

    def group(self, name: str) -> "Actor":
        self._children.append(child := Actor(name, self._nursery))
        return child

    def start(
        self,
        name: str,
        serve: Callable[[], Awaitable[object]],
        mailbox: Mailbox[Any] | None = None,
        backoff: Backoff | None = None,
    ) -> "Actor":
        """Runs `serve` until it returns or is stopped. A `Refusal` is a passing failure: it is run again, afresh."""
        self._children.append(child := Actor(name, self._nursery, mailbox))
        self._nursery.start_soon(self._supervise, child, serve, backoff or Backoff(), name=name)
        return child

    async def stop(self) -> None:
        """Cancels a started actor, and returns once it has ended."""
        self._scope.cancel()
        await self._ended.wait()

    def view(self) -> ActorView:
        depth = None if self._mailbox is None else len(self._mailbox)
        return ActorView(self.name, self.restarts, depth, tuple(child.view() for child in self._children))

    def stuck(self) -> list[str]:
        """The actors that have stopped reading their mailboxes."""
        own = [self.name] if self._mailbox is not None and self._mailbox.unread_for > _STUCK_SECONDS else []
        return own + [name for child in self._children for name in child.stuck()]

    async def _supervise(self, child: "Actor", serve: Callable[[], Awaitable[object]], backoff: Backoff) -> None:
        last = None
        try:
            with child._scope:
                while True:
                    began = trio.current_time()
                    try:
                        with sole_refusal():
                            await serve()
                        return
                    except Refusal as refusal:
                        if trio.current_time() - began > 10:
                            backoff.reset()
                            last = None
                        if last != (last := str(refusal)):
                            log.warning("restarting", actor=child.name, code=str(refusal.code), cause=refusal.message)
                    child.restarts += 1
                    await backoff.sleep()
        finally:
            self._children.remove(child)
            if child._mailbox is not None:
                child._mailbox.close()
            child._ended.set()


@asynccontextmanager
async def open_supervisor(name: str) -> AsyncIterator[Actor]:
    """The root of a tree. Leaving the block cancels all of its actors."""
    with sole_refusal():
        async with trio.open_nursery() as nursery:
            yield Actor(name, nursery)
            nursery.cancel_scope.cancel()


@contextmanager
def sole_refusal() -> Iterator[None]:
    """Where all that a nursery raised is refusals, raises the first of them bare.

    A cancellation from outside outranks them. In a group with it they would pass every handler, and end the daemon.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        found: BaseException | None
        found, others = group.split(Refusal)
        if found is None or (others and others.split(trio.Cancelled)[1]):
            raise
        if others:
            raise others from None
        while isinstance(found, BaseExceptionGroup):
            found = found.exceptions[0]
        raise found from None
