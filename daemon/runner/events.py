"""Inbound events on the device: each is flushed to the journal, then submitted until the hub confirms its digest.

One batch is under way at a time, oldest first, so the hub records events in the order in which they came. An event
that the hub will not take stays in the journal but is set aside, so that it holds up no other.
"""

from typing import TYPE_CHECKING

import msgspec
import structlog
import trio

from gatepost.daemon.actors.mailbox import Signal
from gatepost.daemon.actors.supervisor import sole_refusal
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal, Retry
from gatepost.protocol.events import BATCH_EVENTS, MeasureLink, Submission, SubmitEvents
from gatepost.protocol.provider import InboundEvent

from .link import Link

if TYPE_CHECKING:
    from .runner import Runner

log = structlog.get_logger()

_BATCH_BYTES = 1024 * 1024  # Every hub takes a frame of this size.
_ENVELOPE_BYTES = 1024
_ASIDE_SECONDS = 300


class Events:
    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self._added = Signal()

    async def add(self, connection: Connection, event: InboundEvent, origin: str | None = None) -> None:
        """Flushed on return, with or without a link. Events must not fill the disk that calls need too."""
        limit = self._runner.settings.max_journal_bytes
        if await self._runner.journal.read(lambda store: store.size()) >= limit:
            cause = f"The device's journal holds max_journal_bytes ({limit})."
            raise Refusal(Code.OVERLOADED, cause, "Try again once the hub has taken its events.")
        enrolment = self._runner.enrolment
        submission = Submission(
            enrolment.device,
            enrolment.generation,
            connection.id,
            connection.name,
            event.id,
            origin,
            event.type,
            event.conversation,
            msgspec.Raw(to_json(event.payload)),
        )
        with trio.CancelScope(shield=True):  # What reaches the journal must also wake the sender.
            await self._runner.journal.add_event(digest_of([connection.id, event.id]), to_json(submission))
            self._added.fire()

    async def serve(self) -> None:
        """A passing failure is raised, for the supervisor to begin again after a pause."""
        lease = self._runner.lease
        while True:
            changed = lease.changed.upcoming
            with sole_refusal():
                async with trio.open_nursery() as nursery:
                    if lease.link:
                        nursery.start_soon(self._send, lease.link)
                    await changed.wait()
                    nursery.cancel_scope.cancel()

    async def _send(self, link: Link) -> None:
        try:
            while True:
                await self._send_for_a_while(link)
        except Refusal:
            if not link.wire.ended:
                raise

    async def _send_for_a_while(self, link: Link) -> None:
        """Returns when those that were set aside are due another try."""
        aside: set[str] = set()
        due = trio.current_time() + _ASIDE_SECONDS
        while trio.current_time() < due:
            added = self._added.upcoming
            if batch := await self._runner.journal.read(lambda store: store.events(BATCH_EVENTS, _BATCH_BYTES, aside)):
                await self._submit(link, batch, aside)
            else:
                with trio.move_on_at(due):
                    await added.wait()

    async def _submit(self, link: Link, batch: list[tuple[str, bytes]], aside: set[str]) -> None:
        journal = self._runner.journal
        try:
            size = sum(len(event) for _, event in batch)
            if size > _BATCH_BYTES and size + _ENVELOPE_BYTES > await link.wire.ask(MeasureLink(), int):
                raise Refusal(Code.TOO_LARGE, "The hub would close the link on it. Raise the hub's max_webhook_bytes.")
            confirmed = await link.wire.ask(SubmitEvents(tuple(msgspec.Raw(event) for _, event in batch)), list[str])
            if confirmed != [digest_bytes(event) for _, event in batch]:
                raise Refusal(Code.PROTOCOL, "The hub confirmed other digests.")
        except Refusal as refusal:
            if link.wire.ended or refusal.code.retry is Retry.SAFE:
                raise
            if half := len(batch) // 2:
                await self._submit(link, batch[:half], aside)
                await self._submit(link, batch[half:], aside)
            else:
                aside.add(batch[0][0])
                log.warning("event set aside", key=batch[0][0], code=str(refusal.code), cause=refusal.message)
            return
        for key, _ in batch:
            await journal.drop_event(key)
        if failure := await journal.read(lambda _: journal.failure):  # Or the same batch would be sent without pause.
            raise failure
