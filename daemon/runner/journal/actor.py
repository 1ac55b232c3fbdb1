"""The journal's actor: whatever queued during one commit shares the next.

A record that nobody waits for is held back until one is, or for a moment. So a read costs one commit, and its
acknowledgement usually cancels its reply before that is written.

A commit that needs a flush, or is large, runs in a thread. The others take less time than the hop to one.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from gatepost.capabilities.call import Capability, VerifiedCall
from gatepost.daemon.actors.mailbox import Mailbox, Promise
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


class Journal:
    def __init__(self, store: Store) -> None:
        self.mailbox: Mailbox[_PutCall | _PutEvent | _PutLink | _Read] = Mailbox(4096)
        self.failure: Refusal | None = None
        """Why the last commit failed, if it did."""
        self._store = store
        self._held, self._held_bytes, self._due = Changes(), 0, math.inf

    async def admit(self, call: VerifiedCall, write: bool) -> Entry:
        """Does not wait: `dispatch` comes after it in the same mailbox."""
        subject = to_json(Subject(call.capability.authority, call.capability.body_digest))
        entry = Entry(call.id, call.capability.link, write, Phase.ADMITTED, subject)
        await self.mailbox.send(_PutCall(call.id, entry))
        return entry

    async def dispatch(self, call: VerifiedCall, admitted: Entry) -> DispatchedCall:
        """On return the record is written, and a write's is flushed."""
        entry = replace(admitted, phase=Phase.DISPATCHED)
        await self._commit(_PutCall(call.id, entry, entry.write, Promise()))
        return DispatchedCall(call.id, call.capability, call.body)

    async def settle(self, entry: Entry) -> None:
        """Waits for a write's flush. A read's record need not even be written yet."""
        await self._commit(_PutCall(entry.call, entry, entry.write, Promise() if entry.write else None))

    async def acknowledge(self, entry: Entry) -> None:
        """A write is remembered for as long as its link is, since the hub may ask about it again."""
        await self.mailbox.send(_PutCall(entry.call, replace(entry, acknowledged=True) if entry.write else None))

    async def begin_link(self, link: str) -> None:
        await self._commit(_PutLink(link, True, Promise()))

    async def add_event(self, key: str, event: bytes) -> None:
        """Flushed on return. A key that is already there keeps its event."""
        await self._commit(_PutEvent(key, event, True, Promise()))

    async def drop_event(self, key: str) -> None:
        await self.mailbox.send(_PutEvent(key, None))

    async def read(self, query: Callable[[Store], T]) -> T:
        """Sees all that was sent to the journal before it."""
        done = Promise[T]()
        return await self.mailbox.ask(_Read(query, done), done)

    async def serve(self) -> None:
        """Cancelling commits what was held back."""
        try:
            while True:
                batch = []
                with trio.move_on_at(self._due):
                    batch = await self.mailbox.take(4096)
                puts = [message for message in batch if not isinstance(message, _Read)]
                for put in puts:
                    self._hold(put)
                waiting = [put.done for put in puts if put.done]
                if waiting or len(puts) < len(batch) or not batch or self._held_bytes > _HELD_BYTES:
                    await self._write(waiting)
                for message in batch if len(puts) < len(batch) else ():
                    if isinstance(message, _Read):
                        await self._answer(message)
        finally:
            if self._due < math.inf:
                with suppress(Refusal):
                    self._store.commit(self._held)

    async def _commit(self, message: _PutCall | _PutEvent | _PutLink) -> None:
        await (self.mailbox.ask(message, message.done) if message.done else self.mailbox.send(message))

    def _hold(self, put: _PutCall | _PutEvent | _PutLink) -> None:
        changes = self._held
        changes.flush |= put.flush
        self._due = min(self._due, trio.current_time() + _HELD_SECONDS)
        if type(put) is _PutCall:
            self._held_bytes += _size(put.entry) - _size(changes.calls.get(put.call))
            changes.calls[put.call] = put.entry
        elif type(put) is _PutEvent:
            changes.events[put.key] = put.event
        elif type(put) is _PutLink:
            changes.link = put.link

    async def _write(self, waiting: list[Promise[None]]) -> None:
        if self._due == math.inf:
            return
        changes, size = self._held, self._held_bytes
        self._held, self._held_bytes, self._due = Changes(), 0, math.inf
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
