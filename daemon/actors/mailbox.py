"""A typed, bounded queue with one reader, and the slot in which an actor leaves an answer."""

from collections import deque
from collections.abc import AsyncIterator
from typing import Any, Generic, TypeVar

import trio

from gatepost.protocol.errors import Code, Refusal

T = TypeVar("T")
A = TypeVar("A")


class Mailbox(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._messages: deque[T] = deque()
        self._reader = trio.lowlevel.ParkingLot()
        self._writers = trio.lowlevel.ParkingLot()
        self._unread_since = 0.0
        self._awaited: dict[Promise[Any], None] = {}
        self._closed = False

    def __len__(self) -> int:
        return len(self._messages)

    @property
    def unread_for(self) -> float:
        """Seconds for which messages have waited with none being taken."""
        return trio.current_time() - self._unread_since if self._messages else 0.0

    def offer(self, message: T) -> None:
        """For the network's edge: refuses when full, so that a flood delays nobody else."""
        if len(self._messages) >= self._capacity:
            raise Refusal(Code.OVERLOADED)
        if not self._messages:
            self._unread_since = trio.current_time()
            self._reader.unpark()
        self._messages.append(message)

    async def send(self, message: T) -> None:
        """Waits for room, and does not yield when there is some. If cancelled, the message was not queued."""
        while len(self._messages) >= self._capacity and not self._closed:
            await self._writers.park()
        self.offer(message)

    async def ask(self, message: T, answer: "Promise[A]") -> A:
        """Sends a message, and waits for the actor to keep the promise that is in it."""
        self._awaited[answer] = None
        try:
            if self._closed:
                self.close()
            await self.send(message)
            return await answer.wait()
        finally:
            del self._awaited[answer]

    def close(self) -> None:
        """The actor has ended. A task that is shielded from the same cancellation must not wait for it for ever."""
        self._closed = True
        self._writers.unpark_all()
        for answer in self._awaited:
            answer.refuse(Refusal(Code.TRANSPORT, "The daemon is stopping.", "Look again once it has restarted."))

    async def take(self, most: int) -> list[T]:
        """Whatever has queued, as soon as there is anything: a lone message never waits on a timer."""
        if self._messages:
            await trio.lowlevel.checkpoint()
        while not self._messages:
            await self._reader.park()
        return self.drain(most)

    def drain(self, most: int | None = None) -> list[T]:
        if most is None or most >= len(self._messages):
            batch = list(self._messages)
            self._messages.clear()
        else:
            batch = [self._messages.popleft() for _ in range(most)]
            self._unread_since = trio.current_time()
        if self._writers:
            self._writers.unpark(count=len(batch))
        return batch

    def batches(self, most: int = 512) -> AsyncIterator[list[T]]:
        return _Batches(self, most)


class _Batches(Generic[T]):
    def __init__(self, mailbox: Mailbox[T], most: int) -> None:
        self._mailbox, self._most = mailbox, most

    def __aiter__(self) -> "_Batches[T]":
        return self

    async def __anext__(self) -> list[T]:
        return await self._mailbox.take(self._most)


class Promise(Generic[T]):
    """One value or one refusal, for any number of waiters. The first answer stands."""

    __slots__ = ("_ready", "_refusal", "_value")
    _value: T

    def __init__(self) -> None:
        self._ready = trio.Event()
        self._refusal: Refusal | None = None

    @property
    def answered(self) -> bool:
        return self._ready.is_set()

    def keep(self, value: T) -> None:
        if not self._ready.is_set():
            self._value = value
            self._ready.set()

    def refuse(self, refusal: Refusal) -> None:
        if not self._ready.is_set():
            self._refusal = refusal
            self._ready.set()

    async def wait(self) -> T:
        if not self._ready.is_set():
            await self._ready.wait()
        if self._refusal:
            raise self._refusal
        return self._value


class Signal:
    """Wakes all who wait for the next change. Take `upcoming` before reading the state, so that none is missed."""

    def __init__(self) -> None:
        self.upcoming = trio.Event()

    def fire(self) -> None:
        self.upcoming.set()
        self.upcoming = trio.Event()
