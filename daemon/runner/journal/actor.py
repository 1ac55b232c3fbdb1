"""The journal's actor: whatever queued during one commit shares the next.

A record that nobody waits for is held back until one is, or for a moment. So a read costs one commit, and its
acknowledgement usually cancels its reply before that is written.

A commit that needs a flush, or is large, runs in a thread. The others take less time than the hop to one. Likewise,
while the actor rests with an empty mailbox, a sender holds its own record back, and a lone read makes its own commit.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from gatepost.capabilities.call import Capability, VerifiedCall
from gatepost.daemon.actors.mailbox import Mailbox, Promise
from gatepost.daemon.actors.reminder import Reminder
from gatepost.protocol.calls import Body, Subject
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Refusal
from gatepost.protocol.states import Phase

from .store import Changes, Entry, Store

T = TypeVar("T")

_INLINE_BYTES = 256 * 1024
_HELD_BYTES = 8 * 1024 * 1024
_HELD_SECONDS = 0.1


class DispatchedCall(msgspec.Struct, frozen=True):
    """A call whose dispatch is in the journal. Only `Journal.dispatch` makes one, and a provider takes nothing else."""

    id: str
    capability: Capability
    body: Body


class _PutCall(msgspec.Struct, frozen=True):
    call: str
    entry: Entry | None
    flush: bool = False
    done: Promise[None] | None = None


class _PutEvent(msgspec.Struct, frozen=True):
    key: str
    event: bytes | None
    flush: bool = False
    done: Promise[None] | None = None


class _PutLink(msgspec.Struct, frozen=True):
    link: str
    flush: bool
    done: Promise[None]


class _Read(msgspec.Struct, frozen=True):
    query: Callable[[Store], Any]
    done: Promise[Any]


class _Due(msgspec.Struct, frozen=True):
    """What is held has waited long enough."""


_Put = _PutCall | _PutEvent | _PutLink


class Journal:
    def __init__(self, store: Store) -> None:
        self.mailbox: Mailbox[_Put | _Read | _Due] = Mailbox(4096)
        self.failure: Refusal | None = None
        """Why the last commit failed, if it did."""
        self._store = store
        self._held, self._held_bytes, self._holding = Changes(), 0, False
        self._reminder = Reminder(_HELD_SECONDS)
        self._resting = True

    @property
    def _idle(self) -> bool:
        """Nothing is under way or queued, so a sender that acts for itself overtakes nobody."""
        return self._resting and not self.mailbox

    async def admit(self, call: VerifiedCall, write: bool) -> Entry:
        """Does not wait: it is written no later than `dispatch`."""
        subject = to_json(Subject(call.capability.authority, call.capability.body_digest))
        entry = Entry(call.id, call.capability.link, write, Phase.ADMITTED, subject)
        await self._put(_PutCall(call.id, entry))
        return entry

    async def dispatch(self, call: VerifiedCall, admitted: Entry, alone: bool) -> DispatchedCall:
        """On return the record is written, and a write's is flushed. `alone` says that no call could share that."""
        done = Promise[None]()
        put = _PutCall(call.id, replace(admitted, phase=Phase.DISPATCHED), admitted.write, done)
        if alone and not put.flush and self._idle and self._held_bytes <= _INLINE_BYTES:
            await self._handle([put])  # Such a commit never yields, so the actor cannot begin another meanwhile.
            await done.wait()
        else:
            await self._put(put)
        return DispatchedCall(call.id, call.capability, call.body)

    async def settle(self, entry: Entry) -> None:
        """Waits for a write's flush. A read's record need not even be written yet."""
        await self._put(_PutCall(entry.call, entry, entry.write, Promise() if entry.write else None))

    async def acknowledge(self, entry: Entry) -> None:
        """A write is remembered for as long as its link is, since the hub may ask about it again."""
        await self._put(_PutCall(entry.call, replace(entry, acknowledged=True) if entry.write else None))

    async def begin_link(self, link: str) -> None:
        await self._put(_PutLink(link, True, Promise()))

    async def add_event(self, key: str, event: bytes) -> None:
        """Flushed on return. A key that is already there keeps its event."""
        await self._put(_PutEvent(key, event, True, Promise()))

    async def drop_event(self, key: str) -> None:
        await self._put(_PutEvent(key, None))

    async def read(self, query: Callable[[Store], T]) -> T:
        """Sees all that was sent to the journal before it."""
        done = Promise[T]()
        return await self.mailbox.ask(_Read(query, done), done)

    async def serve(self) -> None:
        """Cancelling commits what was held back."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._reminder.serve, self._catch_up)
                async for batch in self.mailbox.batches(4096):
                    self._resting = False
                    await self._handle(batch)
                    self._resting = True
        finally:
            self._resting = False
            if self._holding:
                with suppress(Refusal):
                    self._store.commit(self._held)

    async def _handle(self, batch: list[_Put | _Read | _Due]) -> None:
        puts = [message for message in batch if not isinstance(message, _Read | _Due)]
        for put in puts:
            self._hold(put)
        waiting = [put.done for put in puts if put.done]
        if waiting or len(puts) < len(batch) or self._held_bytes > _HELD_BYTES:
            await self._write(waiting)
        for message in batch:
            if isinstance(message, _Read):
                await self._answer(message)

    async def _put(self, put: _Put) -> None:
        if put.done:
            await self.mailbox.ask(put, put.done)
        elif not self._idle:
            await self.mailbox.send(put)
        else:
            self._hold(put)
            if self._held_bytes > _HELD_BYTES:
                await self._catch_up()

    async def _catch_up(self) -> None:
        await self.mailbox.send(_Due())

    def _hold(self, put: _Put) -> None:
        changes = self._held
        changes.flush |= put.flush
        self._holding = True
        self._reminder.set()
        if type(put) is _PutCall:
            self._held_bytes += _size(put.entry) - _size(changes.calls.get(put.call))
            changes.calls[put.call] = put.entry
        elif type(put) is _PutEvent:
            changes.events[put.key] = put.event
        elif type(put) is _PutLink:
            changes.link = put.link

    async def _write(self, waiting: list[Promise[None]]) -> None:
        if not self._holding:
            return
        self._reminder.clear()
        changes, size = self._held, self._held_bytes
        self._held, self._held_bytes, self._holding = Changes(), 0, False
        try:
            if changes.flush or size > _INLINE_BYTES:
                await trio.to_thread.run_sync(self._store.commit, changes)
            else:
                self._store.commit(changes)
            self.failure = None
        except Refusal as refusal:
            self.failure, self._held.link = refusal, changes.link  # Until it is recorded, no write on it can be denied.
        for done in waiting:
            done.refuse(self.failure) if self.failure else done.keep(None)

    async def _answer(self, read: _Read) -> None:
        try:
            read.done.keep(await trio.to_thread.run_sync(read.query, self._store))
        except Refusal as refusal:
            read.done.refuse(refusal)


def _size(entry: Entry | None) -> int:
    return len(entry.report or b"") if entry else 0
