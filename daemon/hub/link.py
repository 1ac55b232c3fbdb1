"""The hub's end of one device's link: its lease, its fence, and the calls that were sent on it."""

from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex

import msgspec
import structlog
import trio

from gatepost.capabilities.call import ARRIVAL_MS, Capability
from gatepost.capabilities.keys import Purpose
from gatepost.capabilities.tickets import LeaseGrant, LinkTicket
from gatepost.daemon.actors.supervisor import Backoff, sole_refusal
from gatepost.daemon.clock import steady_ms, wall_ms
from gatepost.daemon.operations import Operations
from gatepost.daemon.wire import Wire
from gatepost.protocol.contracts import Contract
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import AnyFrame, Call, Progress, RaiseFence, Report, Signed, Welcome
from gatepost.protocol.orders import Order

from .authority import Device, Snapshot
from .budget import SMALL_BYTES
from .cluster.key_spread import push_keys
from .database import DatabaseLost, load_queries
from .drafts import Dispatch
from .hub import Hub
from .receipts import take_report
from .settlement import Move, Settle

SQL = load_queries(__file__)
log = structlog.get_logger()

_FRESH_MS = 100


class Sent(msgspec.Struct, frozen=True):
    kept: bool
    contract: Contract | None
    deadline: float


class Link:
    def __init__(self, hub: Hub, device: Device, public_key: bytes, ticket: LinkTicket, wire: Wire) -> None:
        self.hub, self.device, self.public_key, self.wire = hub, device, public_key, wire
        self.nonce, self.app_version = ticket.link, ticket.proof.app_version
        self.catalogue = ticket.proof.catalogue
        """The digest of the catalogue that the runner has published, or is about to."""
        self.signer, self.key_serial = hub.keys.signer, 0
        """The newest key that the runner is known to hold."""
        self.challenge = ""
        self.since = 0
        """The serial at which the device's row came to name this link, which it does from the first catalogue on."""
        self.sent: dict[str, Sent] = {}
        self.unanswered = False
        """The hub gave up on a call that may still be on its way along this link."""
        self.gestures: dict[str, int] = {}
        self._ticket = ticket
        self._epoch = wall_ms() - steady_ms()
        self._lease = trio.CancelScope()
        self._fence: RaiseFence | None = None
        self._syncing = trio.Lock()

    @property
    def connected(self) -> bool:
        return self.since > 0

    @property
    def open(self) -> bool:
        return self.connected and not self.wire.ended and not self.hub.stopping.is_set()

    def now(self) -> int:
        """Hub time on this link. Setting the wall clock does not move it."""
        return self._epoch + steady_ms()

    def grant(self, nonce: str) -> Signed:
        seconds = self.hub.settings.lease_seconds
        grant = LeaseGrant(self.nonce, nonce, self.now(), int(seconds * 1000), challenge := token_hex(16))
        signed = self.signer.sign(Purpose.LEASE_GRANT, grant)
        self.challenge, self._lease.deadline = challenge, trio.current_time() + seconds
        return signed

    def reserve(self, dispatch: Dispatch) -> str:
        if len(self.sent) >= (limit := self.hub.settings.max_in_flight):
            raise Refusal(Code.OVERLOADED, f"The device has max_in_flight ({limit}) calls under way already.")
        if len(dispatch.body) > SMALL_BYTES and self.wire.queued_bytes:  # Their callers may have left by now.
            limit = self.hub.settings.max_held_bytes
            if sum(link.wire.queued_bytes for link in self.hub.bridge.links.values()) > limit:
                raise Refusal(Code.OVERLOADED, f"Calls that wait for slow links take all of max_held_bytes ({limit}).")
        self.sent[dispatch.call] = Sent(dispatch.kept, dispatch.contract, trio.current_time() + dispatch.seconds)
        return self.nonce

    def sign(self, dispatches: Sequence[Dispatch]) -> None:
        """Signs those that lack a fresh capability under the present key. No call ever comes to two links."""
        now, key = self.now(), self.signer.id
        due = [
            dispatch
            for dispatch in dispatches
            if not (dispatch.capability and dispatch.capability.key == key and now - dispatch.signed_at < _FRESH_MS)
        ]
        signed = self.signer.sign_together(Purpose.CALL, [self._capability(dispatch, now) for dispatch in due])
        for dispatch, capability in zip(due, signed, strict=True):
            dispatch.capability, dispatch.signed_at = capability, now

    def send(self, dispatches: Sequence[Dispatch]) -> None:
        self.sign(dispatches)
        for dispatch in dispatches:
            assert dispatch.capability
            self.wire.post(Call(dispatch.call, dispatch.capability, dispatch.body))

    def _capability(self, dispatch: Dispatch, now: int) -> Capability:
        signer = self.signer
        return Capability(
            key=signer.id,
            owner=self.device.owner,
            device=self.device.id,
            channel=signer.channel,
            app_version=self.app_version,
            link=self.nonce,
            call=dispatch.call,
            token=dispatch.token,
            authority=dispatch.authority,
            authority_digest=dispatch.authority_digest,
            body_digest=dispatch.body_digest,
            issued_at=now,
            expires_at=now + ARRIVAL_MS,
            deadline=now + int(dispatch.seconds * 1000),
            approval=dispatch.terms.approval,
            paths=dispatch.terms.paths,
        )

    async def serve(self) -> None:
        """Runs the link until it ends, then leaves its open calls in doubt."""
        try:
            with sole_refusal():
                self.wire.post(Welcome(self.grant(self._ticket.proof.nonce)))
                async with trio.open_nursery() as nursery:
                    for task in self._watch_lease, self._watch_authority, self._watch_hub:
                        nursery.start_soon(task)
                    nursery.start_soon(push_keys, self)
                    await self.wire.serve(self._deliver, lambda order: DEVICE.run(self, order))
        except Refusal as refusal:
            log.info("link closed", device=self.device.name, code=str(refusal.code), cause=refusal.message)
        finally:
            with trio.CancelScope(shield=True, relative_deadline=5):
                await self._disconnect()

    async def sync_fence(self) -> None:
        """Brings the runner's fence up to the device's present authority, and records that it is."""
        async with self._syncing:
            connected = self.connected
            snapshot = await self.hub.authorities.load(self.device.id)
            device = snapshot.device
            if connected and device.link != self.nonce:
                self.wire.close(Refusal(Code.LEASE_FAILED, "Another runner has connected as this device."))
                return
            if (fence := self._fence_of(snapshot)) != self._fence:
                await self.wire.order(Order.of(fence))
                self._fence = fence
            await self.hub.db.run(SQL.confirm, device=device.id, link=self.nonce, serial=device.serial)
        if device.generation != self.device.generation:
            await trio.sleep(0.5)  # A device that revoked itself is still owed the answer.
            self.wire.close(Refusal(Code.DEVICE_REVOKED))

    def _fence_of(self, snapshot: Snapshot) -> RaiseFence:
        barred = tuple(sorted(token.id for token in snapshot.tokens.values() if token.revoked))
        return RaiseFence(snapshot.device.generation, snapshot.permission_revisions, barred)

    async def _deliver(self, frame: AnyFrame, arrived: int) -> None:
        if type(frame) is Report:
            await take_report(self.hub, self, frame)
        elif type(frame) is Progress:
            if frame.call in self.sent:
                self.hub.bridge.progress(frame)
        else:
            raise Refusal(Code.PROTOCOL, f"A runner may not send {type(frame).__name__}.")

    async def _watch_lease(self) -> None:
        with self._lease:
            await trio.sleep_forever()
        self.wire.close(Refusal(Code.LEASE_FAILED, "The lease lapsed."))

    async def _watch_authority(self) -> None:
        pause = Backoff(cap=1)
        while True:
            changed = self.hub.authorities.changed(self.device.id)
            try:
                await self.sync_fence()
            except Refusal:
                await pause.sleep()
            else:
                await changed.wait()

    async def _watch_hub(self) -> None:
        await self.hub.stopping.wait()
        with trio.move_on_after(self.hub.settings.drain_seconds * 0.8):
            while self.sent:
                await trio.sleep(0.02)
        self.wire.close(Refusal(Code.TRANSPORT, "The hub is stopping."))

    async def _disconnect(self) -> None:
        hub = self.hub
        if hub.bridge.links.get(self.device.id) is self:
            del hub.bridge.links[self.device.id]
        # The lease must outlast the link only while the runner could still start something that was sent on it.
        idle = self.wire.parted or not (self.sent or self.unanswered)
        for call in list(self.sent):
            await hub.settlement.send(Settle(Move.interrupt(call, "The link to the device was lost.")))
        with suppress(DatabaseLost):  # The lease then lapses by itself.
            await hub.db.run(SQL.disconnect, device=self.device.id, link=self.nonce, idle=idle)


DEVICE: Operations[Link] = Operations()
"""What a runner can ask of its hub."""
