"""The lease actor: opens the link, keeps the lease and the hub's copy of the catalogue fresh, and reconnects.

Renewal is also the heartbeat. When a lease lapses, the link is dropped however healthy its socket looks.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from secrets import token_hex
from typing import TYPE_CHECKING, NoReturn

import msgspec
import structlog
import trio

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.tickets import LeaseProof
from gatepost.capabilities.trust import Trust
from gatepost.daemon.actors.mailbox import Mailbox, Promise, Signal
from gatepost.daemon.actors.supervisor import Backoff, sole_refusal
from gatepost.daemon.dial import open_websocket
from gatepost.daemon.wire import Wire
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.codec import to_json, to_text
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import MAX_MESSAGE_BYTES, AnyFrame, PublishCatalogue, RenewLease, Signed, Welcome
from gatepost.protocol.orders import Order

from .enrolment import Enrolment, load_enrolment, load_trust
from .handshake import request_ticket
from .link import Link
from .rotation import catch_up

if TYPE_CHECKING:
    from .runner import Runner

log = structlog.get_logger()

_WELCOME_SECONDS = 15

Socket = tuple[Callable[[bytes], Awaitable[None]], Callable[[], Awaitable[bytes]]]
Connect = Callable[[Trust, Signer, Enrolment, str], AbstractAsyncContextManager[tuple[Socket, LeaseProof, int]]]
"""Opens a socket to the hub for a catalogue's digest. Gives also the proof, and the clock's reading before dialling."""


class Lease:
    def __init__(self, runner: "Runner", connect: Connect | None = None) -> None:
        self._runner, self._connect = runner, connect or self._dial
        self.mailbox: Mailbox[Promise[None]] = Mailbox(1024)
        """Each message says that the catalogue may have changed."""
        self.link: Link | None = None
        """Set while the device is online."""
        self.failure: Refusal | None = Refusal(Code.TRANSPORT, "The link is not open yet.")
        self.changed = Signal()

    async def published(self) -> None:
        """Returns once the hub has the catalogue as it is now, or the device is offline."""
        if self.link:
            done = Promise[None]()
            await self.mailbox.ask(done, done)

    def online(self) -> Link:
        if not self.link:
            assert self.failure
            raise Refusal(
                self.failure.code, f"This device has no link to its hub. {self.failure.message}", self.failure.remedy
            )
        return self.link

    async def serve(self) -> None:
        """Retries for ever, as the same device. A revoked one waits to be enrolled again."""
        runner, pause = self._runner, Backoff(cap=5)
        crowded = Backoff(8, 60)  # Refusing a whole fleet every few seconds can take all of a busy hub's time.
        while True:
            began = trio.current_time()
            try:
                runner.enrolment = load_enrolment(runner.home)
                await self._hold()
            except Refusal as refusal:
                if refusal.code is Code.TRUST_CONFIG_INVALID and not self.link:
                    with suppress(Refusal):  # The hub may have rotated its keys while this device was away.
                        if await catch_up(runner.home):
                            continue
                if self.link:
                    crowded.reset()
                self._lost(refusal)
                if refusal.code is Code.OVERLOADED:
                    await crowded.sleep()
                    continue
                if refusal.code is Code.DEVICE_REVOKED:
                    await self._await_enrolment()
            if trio.current_time() - began > 10:
                pause.reset()
            await pause.sleep()

    def _lost(self, refusal: Refusal) -> None:
        if not self._runner.calls.draining and not (self.failure and self.failure.code is refusal.code):
            log.warning("no link", code=str(refusal.code), cause=refusal.message)
        self.failure, self.link = refusal, None
        self.changed.fire()
        _release(self.mailbox.drain())

    async def _await_enrolment(self) -> None:
        runner = self._runner
        await runner.plugins.stop()
        while load_enrolment(runner.home) == runner.enrolment:
            await trio.sleep(0.5)
        runner.plugins.start(runner.providers)

    async def _hold(self) -> NoReturn:
        runner, enrolment = self._runner, self._runner.enrolment
        trust, signer = load_trust(runner.home), Signer(enrolment.seed, runner.home.channel)
        catalogue = runner.plugins.catalogue()
        async with self._connect(trust, signer, enrolment, digest_of(catalogue)) as (socket, proof, asked_at):
            wire = Wire(*socket, runner.settings.max_frame_bytes, runner.clock)
            link, welcome = Link(wire, trust, signer, enrolment.owner, proof, runner.clock), trio.Event()

            async def deliver(frame: AnyFrame, arrived: int) -> None:
                if link.grant:
                    await runner.calls.mailbox.send((link, frame, arrived))
                elif type(frame) is Welcome:
                    link.take_grant(frame.grant, proof.nonce, asked_at)
                    welcome.set()
                else:
                    raise Refusal(Code.PROTOCOL, "The hub did not begin with its welcome.")

            async def answer(order: Order) -> bytes:
                if not link.grant:
                    raise Refusal(Code.PROTOCOL, "The hub did not begin with its welcome.")
                return await runner.obey(link, order)

            try:
                with sole_refusal():
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._keep, link, welcome, proof, catalogue)
                        await wire.serve(deliver, answer)
            except Refusal as refusal:
                raise (Refusal(Code.DEVICE_REVOKED) if link.fence.revoked else refusal) from None
            finally:
                link.fence.lease_until = 0
        raise AssertionError("A wire ends only by raising.")

    async def _keep(
        self, link: Link, welcome: trio.Event, proof: LeaseProof, catalogue: tuple[Connection, ...]
    ) -> None:
        runner = self._runner
        waiters: list[Promise[None]] = []
        try:
            with trio.move_on_after(_WELCOME_SECONDS) as lease:
                await welcome.wait()
                renew_at = self._follow(link, lease)
                if not link.precise:
                    renew_at = trio.current_time()
                await runner.calls.begin(link)
                await link.wire.order(Order.of(PublishCatalogue(catalogue)))
                self.link, self.failure = link, None
                log.info("link open", hub=link.trust.hub, device=runner.name)
                self.changed.fire()
                runner.plugins.online()
                at_hub: tuple[Connection, ...] | None = catalogue
                while True:
                    try:
                        if (current := runner.plugins.catalogue()) != at_hub:
                            at_hub = None  # A refusal leaves it unknown which one the hub has.
                            await link.wire.order(Order.of(PublishCatalogue(current)))
                            at_hub, proof = current, msgspec.structs.replace(proof, catalogue=digest_of(current))
                        _release(waiters)
                        if trio.current_time() >= renew_at:
                            await self._renew(link, proof)
                            renew_at = self._follow(link, lease)
                    except Refusal as refusal:
                        if refusal.code is not Code.DATABASE_UNAVAILABLE:
                            raise
                        await trio.sleep(0.25)
                        continue
                    with trio.move_on_at(renew_at):
                        waiters += await self.mailbox.take(1024)
            raise Refusal(Code.LEASE_FAILED, "The hub stopped answering, and the lease lapsed.")
        except Refusal as refusal:
            link.wire.close(refusal)
        finally:
            _release(waiters)

    async def _renew(self, link: Link, proof: LeaseProof) -> None:
        assert link.grant
        proof = msgspec.structs.replace(proof, challenge=link.grant.challenge, nonce=token_hex(16))
        asked_at = link.clock()
        grant = await link.wire.ask(RenewLease(link.signer.sign(Purpose.LEASE_PROOF, proof)), Signed)
        link.take_grant(grant, proof.nonce, asked_at)

    def _follow(self, link: Link, lease: trio.CancelScope) -> float:
        """Makes the scope end with the lease, and says when to renew."""
        left = max(link.fence.lease_until - link.now(), 0) / 1000
        lease.deadline = trio.current_time() + left
        return trio.current_time() + left / 3

    @asynccontextmanager
    async def _dial(
        self, trust: Trust, signer: Signer, enrolment: Enrolment, catalogue: str
    ) -> AsyncIterator[tuple[Socket, LeaseProof, int]]:
        ticket, proof = await request_ticket(trust, signer, enrolment.device, enrolment.generation, catalogue)
        headers, asked_at = [("Authorization", f"Bearer {to_text(to_json(ticket))}")], self._runner.clock()
        async with open_websocket(trust.link, headers=headers, max_message_size=MAX_MESSAGE_BYTES) as websocket:

            async def receive() -> bytes:
                message = await websocket.get_message()
                return bytes(message) if not isinstance(message, str) else b""

            yield (websocket.send_message, receive), proof, asked_at


def _release(waiters: list[Promise[None]]) -> None:
    while waiters:
        waiters.pop().keep(None)
