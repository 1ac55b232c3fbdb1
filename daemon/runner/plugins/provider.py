"""The actor that keeps one plugin running, and the door through which calls reach it.

`connection` is the live truth that calls are fenced against. It changes first, and the process follows: a session
serves only while its revisions are the record's and its tools have been compared with the pins. Meanwhile, as during a
restart, calls wait at the door.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from gatepost.capabilities.call import VerifiedCall
from gatepost.daemon.actors.mailbox import Mailbox, Signal
from gatepost.daemon.actors.supervisor import Actor, Backoff, sole_refusal
from gatepost.protocol.calls import Authority, Reply
from gatepost.protocol.catalogue import Connection, Tool
from gatepost.protocol.codec import Json, Tagged, convert, to_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Progress
from gatepost.protocol.provider import ONLINE, Extension, InboundEvent
from gatepost.protocol.states import Event

from ..journal import DispatchedCall
from .caveats import check_paths
from .launch import Launcher
from .logbook import Logbook
from .offers import Offers, compare, list_offers
from .peer import Guard, Unsent
from .records import Record
from .session import Hooks, Session
from .views import State, connection_of

T = TypeVar("T")
_EXACT = (Decimal,)
_QUICK_EXITS, _QUICK_SECONDS = 5, 10  # After so many, with no call answered, calls stop waiting for the next start.


class Relaunch(Tagged, frozen=True):
    """The record has new revisions, the release's files were touched, or its owner asked."""


class Relist(Tagged, frozen=True):
    """The provider says that its tools have changed."""


class Announce(Tagged, frozen=True):
    """The device is online."""


Letter = Relaunch | Relist | Announce


class _Pause(Backoff):
    """A back-off that the owner's change cuts short."""

    def __init__(self) -> None:
        super().__init__(cap=15)
        self.rounds = 0
        self._scope = trio.CancelScope()

    def reset(self) -> None:
        super().reset()
        self.rounds = 0

    async def sleep(self) -> None:
        self.rounds += 1
        with trio.CancelScope() as self._scope:
            await super().sleep()

    def end(self) -> None:
        self.reset()
        self._scope.cancel()


class Provider:
    def __init__(
        self,
        record: Record,
        launcher: Launcher,
        changed: Signal,
        emit: Callable[[Connection, InboundEvent], Awaitable[None]],
    ) -> None:
        self.record = record
        self.offers: Offers | None = None
        self.failure: Refusal | None = None
        """Why it is failed. It may name a path, so only its code may leave the device."""
        self.logbook = Logbook()
        self._launcher, self._changed = launcher, changed
        self._hooks = Hooks(self.logbook, self._tools_changed, lambda event: emit(self.connection, event))
        self._mailbox: Mailbox[Letter] = Mailbox(8)
        self._unread: set[Letter] = set()
        self._pause = _Pause()
        self._actor: Actor | None = None
        self._session: Session | None = None
        self._retired = self._online = False
        self._notices = self._heeded = 0
        self._moved = Signal()
        self._busy = 0
        self._queue = trio.lowlevel.ParkingLot()
        self.connection = connection_of(record, launcher.sandbox, "starting", None, ())
        self._compare()

    # What the call path uses

    def tool(self, name: str) -> tuple[Tool, str] | None:
        """The live tool, which may be withheld, and the digest of its accepted contract."""
        return self._tools.get(name)

    def turn(self) -> "_Turn":
        """`async with` it to wait for a concurrency slot and the handshake. It does not yield unless it must wait."""
        return _Turn(self)

    def check(self, call: VerifiedCall) -> None:
        """Refuses if the release's files were touched, or an argument leaves the folder that a caveat names."""
        if (session := self._session) and session.evidence:
            try:
                session.evidence.check()
            except Refusal as refusal:
                self.logbook.note(refusal.message)
                self.restart()
                raise Refusal(refusal.code) from None
        if paths := call.capability.paths:
            check_paths(paths, call.body.arguments, self.record)

    async def call(self, call: DispatchedCall, guard: Guard, on_progress: Callable[[Progress], None]) -> Reply:
        """Refuses only if the provider saw nothing. `guard` runs just before the first byte, maybe more than once."""
        authority = call.capability.authority
        while True:
            session = await self._ready()
            fence = partial(self._fence, session, authority, guard)
            if call.body.method == "tools.list":
                return await self._list(session, fence)
            contract = self._accepted(authority).accepted
            assert contract
            try:
                reply = await session.call(call.id, contract, call.body, fence, on_progress)
            except Unsent:
                continue  # No byte left, so this call can wait for the next process.
            if reply.outcome is not Event.INTERRUPTED:
                self._pause.reset()
            return reply

    async def request(self, method: str, params: Extension, kind: type[T]) -> T:
        """Asks one of Gatepost's own methods. A refusal may quote the provider, masked."""
        session = await self._ready()
        answer = await session.ask(method, msgspec.to_builtins(params, builtin_types=_EXACT))
        if not answer.result:
            raise Refusal(answer.fault or Code.TOOL_ERROR, session.complaint(answer))
        result = session.read(answer.result, Json, Code.RESULT_INVALID)
        fields = {key: value for key, value in result.items() if key not in ("resultType", "_meta")}
        return convert(fields, kind, Code.RESULT_INVALID)

    # What its owner uses

    @property
    def pid(self) -> int | None:
        return self._session.pid if self._session else None

    @property
    def releases(self) -> set[str]:
        """The record's, and that of a process which is still finishing its calls."""
        return {self.record.release, *([self._session.record.release] if self._session else [])}

    def start(self, supervisor: Actor) -> None:
        self._actor = supervisor.start(self.record.name, self._serve, self._mailbox, self._pause)

    def halt(self) -> None:
        """Refuses every call from now on."""
        self._show("stopped")

    async def stop(self) -> None:
        self.halt()
        if self._actor:
            await self._actor.stop()

    def adopt(self, record: Record) -> None:
        """Puts a changed record in force. If a revision has advanced, the process is then replaced."""
        advanced = record.revisions != self.record.revisions
        if record.runtime_revision != self.record.runtime_revision:
            self.offers = None
        self.record = record
        if advanced:
            self.restart()
            self._queue.unpark_all()
        self._compare()

    def restart(self) -> None:
        """Replaces the process once its calls have finished. New calls wait for the next one."""
        self._retired = True
        self._show("starting")
        self._post(Relaunch())
        self._pause.end()

    def retry(self) -> None:
        """Starts a failed plugin again, without waiting for its back-off."""
        if self.connection.state == "failed":
            self.restart()

    async def refreshed(self) -> None:
        """Asks for the tools again, since not every server says when they change. Returns once they are compared."""
        if self.connection.state == "ready":
            self._tools_changed()
        with suppress(Refusal):
            await self._ready()

    def announce(self) -> None:
        self._online = True
        self._post(Announce())

    async def settled(self) -> None:
        while self.connection.state == "starting":
            await self._moved.upcoming.wait()

    # The door

    async def _ready(self) -> Session:
        while True:
            session, state = self._session, self.connection.state
            if state == "ready" and session and not session.peer.closed and self._heeded == self._notices:
                return session
            if state in ("failed", "stopped"):
                code = self.connection.blocker or Code.PROVIDER_UNAVAILABLE
                cause = f"The plugin {self.record.name} is not running ({code if state == 'failed' else state})."
                raise Refusal(Code.PROVIDER_UNAVAILABLE, cause)
            await self._moved.upcoming.wait()

    def _fence(self, session: Session, authority: Authority, guard: Guard) -> None:
        wanted = authority.tool.runtime_revision, authority.connection_revision, authority.credential_version
        if not wanted == session.revisions == self.record.revisions:
            raise Refusal(Code.FENCED)
        if self.connection.state != "ready" or self._heeded != self._notices:
            raise Unsent
        if authority.tool.tool:
            self._accepted(authority)
        guard()  # Last, since its caller takes a pass to mean that the request may have left.

    def _accepted(self, authority: Authority) -> Tool:
        tool, digest = self._tools.get(authority.tool.tool, (None, None))
        if tool is None or tool.withheld or digest != authority.tool.contract:
            raise Refusal(Code.CONTRACT_CHANGED)
        return tool

    async def _list(self, session: Session, fence: Guard) -> Reply:
        passed = False

        def first_page() -> None:
            nonlocal passed
            if not passed:
                fence()
                passed = True

        try:
            offers = await list_offers(session, first_page)
        except Refusal:
            if not passed:
                raise
            return Reply(Event.FAILED, Code.HANDSHAKE_FAILED, "The plugin did not list its tools.")
        if offers != self.offers:
            self._tools_changed()
        count = {"tools": len(offers)}
        text = {"type": "text", "text": to_json(count).decode()}
        return Reply(Event.SUCCEEDED, result=to_json({"content": [text], "structuredContent": count}))

    # The actor

    async def _serve(self) -> None:
        while True:
            self._retired, began = False, trio.current_time()
            try:
                with sole_refusal():
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._run, self.record)
                        await self._read_mail(nursery)
                        nursery.cancel_scope.cancel()
            except Refusal as refusal:
                self.logbook.note(refusal.message.partition("\n")[0])
                if not self._retired:
                    looping = self._pause.rounds >= _QUICK_EXITS and trio.current_time() - began < _QUICK_SECONDS
                    self._show("starting" if self._session and not looping else "failed", refusal)
                    raise Refusal(refusal.code) from None  # The supervisor logs it, and a log may be shipped.
            finally:
                self._session = None

    async def _run(self, record: Record) -> None:
        secrets = await self._launcher.secrets_of(record)
        self._notices = self._heeded = 0
        async with self._launcher.open(record, secrets, self._hooks) as (session, offers):
            if not self._retired:
                self._session, self.offers = session, offers
                self._remember_era(session)
                self._compare()
                self._show("ready")
                self._post(Relist())
                self._post(Announce())
            await trio.sleep_forever()

    async def _read_mail(self, nursery: trio.Nursery) -> None:
        """Returns when the process is to be replaced."""
        listing = trio.Lock()
        async for letters in self._mailbox.batches():
            self._unread.clear()
            session = self._session
            for letter in letters:
                match letter:
                    case Relaunch() if self._retired:
                        if session:  # A write that is cut off would be uncertain.
                            with trio.move_on_after(self._launcher.settings.drain_seconds):
                                await session.drain()
                        return
                    case Relist() if session and not listing.statistics().tasks_waiting:
                        nursery.start_soon(self._relist, session, listing)
                    case Announce() if session and self._online and not session.record.url:
                        nursery.start_soon(session.peer.notify, ONLINE, {})

    async def _relist(self, session: Session, listing: trio.Lock) -> None:
        async with listing:
            if (notices := self._notices) == self._heeded:
                return
            with suppress(Unsent):
                with trio.move_on_after(self._launcher.settings.handshake_seconds) as wait:
                    offers = await list_offers(session)
                if wait.cancelled_caught:
                    raise Refusal(Code.HANDSHAKE_FAILED, "It said that its tools had changed, and did not list them.")
                if not self._retired:
                    self.offers, self._heeded = offers, notices
                    self._compare()
            await trio.sleep(0.05)  # A provider that repeats the notice must not keep the runner busy.

    def _tools_changed(self) -> None:
        self._notices += 1
        self._post(Relist())

    def _post(self, letter: Letter) -> None:
        if letter not in self._unread:
            self._unread.add(letter)
            self._mailbox.offer(letter)

    def _remember_era(self, session: Session) -> None:
        if session.era != self.record.era:
            self.record = replace(self.record, era=session.era)

    def _compare(self) -> None:
        tools = compare(self.record.pins, self.offers)
        self._tools = {tool.name: (tool, digest_of(tool.accepted)) for tool in tools}
        old = self.connection
        self._publish(connection_of(self.record, self._launcher.sandbox, old.state, old.blocker, tools))

    def _show(self, state: State, failure: Refusal | None = None) -> None:
        if self.connection.state != "stopped":
            self.failure = failure if state == "failed" else None
            self._publish(replace(self.connection, state=state, blocker=self.failure.code if self.failure else None))

    def _publish(self, connection: Connection) -> None:
        self._moved.fire()
        if connection != self.connection:
            self.connection = connection
            self._changed.fire()


class _Turn:
    __slots__ = ("_provider",)

    def __init__(self, provider: Provider) -> None:
        self._provider = provider

    async def __aenter__(self) -> None:
        provider = self._provider
        try:
            await provider._ready()
            while (most := provider.record.concurrency) and provider._busy >= most:
                await provider._queue.park()
                await provider._ready()
        except BaseException:
            provider._queue.unpark()  # It may have been woken for a slot that it will not take.
            raise
        provider._busy += 1

    async def __aexit__(self, *_: object) -> None:
        self._provider._busy -= 1
        if self._provider._queue:
            self._provider._queue.unpark()
