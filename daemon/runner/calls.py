"""The runner actor: verifies each call, journals it, and hands it to its provider at most once.

Within a link, `Link.seen` stops a second dispatch; a capability is good on no other link. The journal is what lets
the runner say truly, after a crash or a lost link, whether a write was dispatched.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from gatepost.capabilities.call import VerifiedCall, verify
from gatepost.daemon.actors.mailbox import Mailbox
from gatepost.protocol.calls import Reply, Subject
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Ack, AnyFrame, Call, Cancel, Inquiry
from gatepost.protocol.states import Event

from .journal import Entry
from .link import Link
from .reports import Reports

if TYPE_CHECKING:
    from .plugins import Provider
    from .runner import Runner

_LATE_REPLY_SECONDS = 3600
_OVERDUE = Reply(Event.INTERRUPTED, Code.UNCERTAIN, "The call passed its deadline.")


@dataclass(slots=True)
class _Running:
    link: Link
    call: VerifiedCall
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    write: bool = False
    sent: bool = False
    """Its provider may have seen it."""
    withdrawn: bool = False
    entry: Entry | None = None
    watch: trio.CancelScope | None = None


class Calls:
    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self.mailbox: Mailbox[tuple[Link, AnyFrame, int]] = Mailbox(4096)
        self.reports = Reports(runner.journal)
        self.running: dict[str, _Running] = {}
        self.draining = False
        self._forget_at = 0.0

    @property
    def _alone(self) -> bool:
        """The call that asks has no other to share a commit or a signature with."""
        return len(self.running) == 1

    async def begin(self, link: Link) -> None:
        """A journal that cannot be used refuses each call by itself, which tells the caller why."""
        with suppress(Refusal):
            await self._runner.journal.begin_link(link.fence.link)
        await self.reports.begin(link)

    async def serve(self) -> None:
        async with trio.open_nursery() as self._nursery:
            async for batch in self.mailbox.batches():
                for link, frame, arrived in batch:
                    if type(frame) is Call:
                        await self._take(link, frame, arrived)
                    elif type(frame) is Ack:
                        await self.reports.acknowledge(frame)
                    elif type(frame) is Cancel:
                        self._cancel(frame.call)
                    elif type(frame) is Inquiry:
                        await self._answer(link, frame.call, frame.link, Refusal(Code.NOT_DISPATCHED))
                    else:
                        link.wire.close(Refusal(Code.PROTOCOL, f"A hub may not send {type(frame).__name__} here."))
                if not self.mailbox and (now := trio.current_time()) > self._forget_at:
                    link.forget_expired()
                    self._forget_at = now + 1

    async def _take(self, link: Link, frame: Call, arrived: int) -> None:
        if frame.call in link.seen and frame.call not in self.running:
            # A read is forgotten once acknowledged, so with no stored answer all that is known is that it came before.
            came_before = Reply(Event.INTERRUPTED, Code.UNCERTAIN, "The call was sent twice, and not run again.")
            await self.reports.repeat(link, frame.call, link.fence.link, came_before)
            return
        try:
            call = verify(frame, link.trust, link.fence, link.hub_time(arrived))
            if call.id in link.barred or call.id in self.running or call.id in self.reports:
                raise Refusal(Code.NOT_DISPATCHED)
            if call.capability.expires_at <= link.forgotten:
                raise Refusal(Code.EXPIRED)
        except Refusal as refusal:
            await self._answer(link, frame.call, link.fence.link, refusal)
            return
        link.seen[call.id] = call.capability.expires_at
        self.running[call.id] = running = _Running(link, call)
        self._nursery.start_soon(self._run, running)

    async def _answer(self, link: Link, call: str, sent_on: str, refusal: Refusal) -> None:
        """For a call that will not start now. If it never did, it is barred for good before the hub is told so."""
        if call not in self.running:
            link.barred.add(call)
            await self.reports.repeat(link, call, sent_on, _never(refusal))

    def _cancel(self, call: str) -> None:
        if (running := self.running.get(call)) and not (running.write and running.sent):
            running.withdrawn = True
            running.scope.cancel()

    async def _run(self, running: _Running) -> None:
        link, call = running.link, running.call
        running.scope.deadline = trio.current_time() + (call.capability.deadline - link.now()) / 1000
        try:
            with running.scope:
                reply = await self._dispatch(running)
            if running.scope.cancelled_caught:
                reply = _cut_short(running)
        except Refusal as refusal:
            reply = _never(refusal)
        if running.watch:
            running.watch.cancel()
        await self._settle(running, reply)
        del self.running[call.id]

    async def _dispatch(self, running: _Running) -> Reply:
        runner, link, call = self._runner, running.link, running.call
        provider = runner.plugins.find(call.capability.authority.connection)
        if self.draining:
            raise Refusal(Code.DEVICE_OFFLINE, "The device is shutting down.")
        if len(self.running) > 4 * runner.settings.max_in_flight:
            raise Refusal(Code.OVERLOADED, "The device has too many calls under way.")
        if provider is None:
            raise Refusal(Code.FENCED, "The call did not run, because its connection is gone.")

        def guard() -> None:
            self._check(running, provider)  # A revocation may have arrived during the flush.
            running.sent = True
            if running.write and not running.watch:
                self._await_late_reply(running)

        running.write = self._check(running, provider)
        running.entry = await runner.journal.admit(call, running.write)
        async with provider.turn():
            provider.check(call)
            dispatched = await runner.journal.dispatch(call, running.entry, self._alone)
            return await provider.call(dispatched, guard, link.wire.post)  # It refuses only what it has not seen.

    def _check(self, running: _Running, provider: "Provider") -> bool:
        link, call = running.link, running.call
        if running.withdrawn or link.now() >= call.capability.deadline:
            raise _too_late(running)
        if link.wire.ended:  # Once it hears a goodbye, the hub no longer waits for the lease to lapse.
            raise Refusal(Code.LEASE_FAILED, "The device had lost its link.", "Call again.")
        if self._runner.plugins.find(provider.connection.id) is not provider:
            raise Refusal(Code.FENCED, "The call did not run, because its connection is gone.")
        return link.fence.check(
            call, provider.connection, provider.tool(call.capability.authority.tool.tool), link.now()
        )

    def _await_late_reply(self, running: _Running) -> None:
        """A write that misses its deadline is reported as uncertain, but runs on: its reply may resolve that."""

        async def watch(scope: trio.CancelScope, deadline: float) -> None:
            with scope:
                await trio.sleep_until(deadline)
                await self._settle(running, _OVERDUE)

        running.watch = trio.CancelScope()
        self._nursery.start_soon(watch, running.watch, running.scope.deadline)
        running.scope.deadline += _LATE_REPLY_SECONDS

    async def _settle(self, running: _Running, reply: Reply) -> None:
        call = running.call
        subject = Subject(call.capability.authority, call.capability.body_digest)
        await self.reports.settle(running.link, call.id, reply, subject, running.entry, call.body.salt, self._alone)


def _never(refusal: Refusal) -> Reply:
    return Reply(Event.NEVER_DISPATCHED, refusal.code, refusal.message)


def _cut_short(running: _Running) -> Reply:
    if not running.sent:
        return _never(_too_late(running))
    return Reply(Event.INTERRUPTED, Code.WITHDRAWN, "The caller cancelled it.") if running.withdrawn else _OVERDUE


def _too_late(running: _Running) -> Refusal:
    if running.withdrawn:
        return Refusal(Code.WITHDRAWN)
    return Refusal(Code.PROVIDER_UNAVAILABLE, "The plugin was not free before the call's deadline.")
