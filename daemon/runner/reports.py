"""Receipts: signed, journalled, and submitted on each link until the hub acknowledges them."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import structlog
from msgspec.structs import replace

from gatepost.capabilities.keys import Purpose
from gatepost.protocol.calls import Receipt, Reply, Subject
from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Ack, Report
from gatepost.protocol.results import reference
from gatepost.protocol.states import RECOVERED, Event, Phase

from .journal import Entry, Journal
from .link import Link

log = structlog.get_logger()

_WINDOW = 1024  # Receipts on the wire at once, so that a long backlog does not flood the hub.
_LONGEST_MESSAGE = 1000
_JOURNALLED_READ_BYTES = 64 * 1024  # A larger reply costs more to store than its read does to repeat.
_RECOVERIES = {
    Event.NEVER_DISPATCHED: Reply(Event.NEVER_DISPATCHED, Code.NOT_DISPATCHED),
    Event.INTERRUPTED: Reply(Event.INTERRUPTED, Code.UNCERTAIN, "The runner stopped during the call."),
}

_report = msgspec.msgpack.Decoder(Report).decode
_receipt = msgspec.json.Decoder(Receipt).decode
_subject = msgspec.json.Decoder(Subject).decode


@dataclass(slots=True)
class _Unacknowledged:
    outcome: Event
    report: Report
    entry: Entry | None


class Reports:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._link: Link | None = None
        self._sent: dict[str, _Unacknowledged] = {}
        self._queued: OrderedDict[str, _Unacknowledged] = OrderedDict()
        self._settling: dict[str, Report] = {}
        self._recovered = False

    def __contains__(self, call: str) -> bool:
        return call in self._sent or call in self._queued

    def __len__(self) -> int:
        return len(self._sent) + len(self._queued)

    async def begin(self, link: Link) -> None:
        """Submits all that is unacknowledged. The first link also learns what the last run left in the journal."""
        if not self._recovered:
            for entry in await self._journal.read(lambda store: store.unacknowledged()):
                self._queued.setdefault(entry.call, self._recover(link, entry))
            self._recovered = True
        self._link, self._queued, self._sent = link, OrderedDict(self._sent | self._queued), {}
        self._submit()

    async def settle(
        self,
        link: Link,
        call: str,
        reply: Reply,
        subject: Subject | None = None,
        entry: Entry | None = None,
        salt: str = "",
        alone: bool = False,
    ) -> None:
        """Reports how a call on this link ended. What it says is true even if the journal cannot take it."""
        signed = await link.sign(_account(link, link.fence.link, call, reply, subject, salt), alone)
        report = self._settling[call] = Report(signed, salt, reply.result, reply.artifacts)
        self._sent.pop(call, None)  # A late reply replaces a doubt, whose acknowledgement must not overwrite it.
        self._queued.pop(call, None)
        size = len(reply.result or b"") + sum(len(artifact.data) for artifact in reply.artifacts)
        if entry and (entry.write or size <= _JOURNALLED_READ_BYTES):
            entry = replace(entry, phase=Phase.SETTLED, report=to_msgpack(report))
            with suppress(Refusal):
                await self._journal.settle(entry)
            entry = replace(entry, report=None)
        if self._settling.get(call) is report:  # Or the late reply came during the doubt's flush.
            del self._settling[call]
            self._add(call, _Unacknowledged(reply.outcome, report, entry))

    async def repeat(self, link: Link, call: str, sent_on: str, otherwise: Reply) -> None:
        """Gives the stored answer for a call that is not running. With none, `otherwise` says that it never ran."""
        if call in self:
            return
        try:
            entry, remembered = await self._journal.read(lambda store: (store.entry(call), store.remembers(sent_on)))
        except Refusal:
            return  # Its record may say anything. The hub will ask again about a write, and give up on a read.
        if call in self:
            return
        if entry and not entry.folded:
            self._add(call, self._recover(link, entry))
            return
        if entry or (not remembered and sent_on != link.fence.link):
            otherwise = Reply(Event.INTERRUPTED, Code.UNCERTAIN, "The device's journal does not go back that far.")
        self._add(call, _Unacknowledged(otherwise.outcome, _sign(link, sent_on, call, otherwise, None), None))

    async def acknowledge(self, ack: Ack) -> None:
        held = self._sent.get(ack.call)
        if not held or held.outcome is not ack.outcome:
            return  # A late reply has replaced the receipt that this is for.
        del self._sent[ack.call]
        if ack.refused:
            log.warning("the hub refused a receipt", call=ack.call)
        if entry := held.entry:
            bare = to_msgpack(Report(held.report.receipt)) if entry.write else None
            await self._journal.acknowledge(replace(entry, phase=Phase.SETTLED, report=bare))
        self._submit()

    def _recover(self, link: Link, entry: Entry) -> _Unacknowledged:
        if entry.report:
            report = _report(entry.report)
            outcome = _receipt(report.receipt.payload).outcome
        else:
            outcome = RECOVERED[Phase(entry.phase), bool(entry.write)]
            subject = _subject(entry.subject) if entry.subject else None
            report = _sign(link, entry.link, entry.call, _RECOVERIES[outcome], subject)
        return _Unacknowledged(outcome, report, replace(entry, report=None))

    def _add(self, call: str, held: _Unacknowledged) -> None:
        self._queued[call] = held
        self._submit()

    def _submit(self) -> None:
        link = self._link
        while link and self._queued and len(self._sent) < _WINDOW:
            call, held = self._queued.popitem(last=False)
            self._sent[call] = held
            link.wire.post(held.report)


def _sign(link: Link, sent_on: str, call: str, reply: Reply, subject: Subject | None) -> Report:
    """For a reply with no result."""
    return Report(link.signer.sign(Purpose.RECEIPT, _account(link, sent_on, call, reply, subject, "")))


def _account(link: Link, sent_on: str, call: str, reply: Reply, subject: Subject | None, salt: str) -> Receipt:
    return Receipt(
        device=link.fence.device,
        generation=link.fence.generation,
        link=sent_on,
        call=call,
        outcome=reply.outcome,
        at=link.now(),
        subject=subject,
        code=reply.code,
        message=reply.message and reply.message[:_LONGEST_MESSAGE].replace("\0", ""),
        result_digest=None if reply.result is None else digest_bytes(reply.result, salt.encode()),
        artifacts=tuple(map(reference, reply.artifacts)),
        masked=reply.masked,
    )
