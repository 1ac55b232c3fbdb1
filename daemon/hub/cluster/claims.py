"""The commit by which the pod that holds a link takes a call that another pod admitted. Calls share one."""

import time
from contextlib import suppress

import msgspec

from gatepost.daemon.actors.mailbox import Mailbox
from gatepost.daemon.actors.supervisor import Backoff
from gatepost.protocol.calls import LISTING, authority_of
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Cancel

from ..agents import check_standing
from ..authority import Served, Snapshot
from ..bridge import Bridge
from ..database import DatabaseLost, load_queries
from ..drafts import Dispatch, Terms
from ..settlement import Move, Settle
from .letters import Carry, Withdraw

SQL = load_queries(__file__)

_TRIES = 10


class _Claim(msgspec.Struct):
    call: str
    device: str
    link: str
    serial: int
    token: str | None
    kept: bool
    authority_digest: str
    body_digest: str


class Claims:
    def __init__(self, bridge: Bridge) -> None:
        self._bridge, self._hub = bridge, bridge.hub
        self.mailbox: Mailbox[Carry | Withdraw] = Mailbox(4096)
        """A withdrawal queues here too, so that it cannot overtake its call."""

    async def serve(self) -> None:
        async for batch in self.mailbox.batches():
            carried = [letter for letter in batch if isinstance(letter, Carry)]
            pause = Backoff(0.002)
            for attempt in range(_TRIES):
                if not (carried := await self._claim(carried, reload=attempt > 0)):
                    break
                await pause.sleep()
            for carry in carried:
                await self._close(carry, Refusal(Code.OVERLOADED, "The device's authority keeps changing."))
            for letter in batch:
                if isinstance(letter, Withdraw) and (link := self._bridge.links.get(letter.device)):
                    link.wire.post(Cancel(letter.call))

    async def _claim(self, carried: list[Carry], reload: bool) -> list[Carry]:
        """Gives those to try again, as when this pod's copy of their authority was stale."""
        hub, bridge = self._hub, self._bridge
        for device in {carry.device for carry in carried if reload}:
            with suppress(Refusal):
                await hub.authorities.load(device)
        again, reserved = [], []
        for carry in carried:
            if (link := bridge.links.get(carry.device)) and carry.call in link.sent:
                again.append(carry)  # A rival approval on this pod holds its place, until that finds that it has lost.
                continue
            try:
                reserved.append((carry, *self._reserve(carry)))
            except Refusal as refusal:
                if reload:
                    await self._close(carry, refusal)
                else:
                    again.append(carry)
        if not reserved:
            return again
        try:
            claims = to_json([claim for _, claim, _ in reserved])
            rows = {call: row for call, *row in await hub.db.rows(SQL.claim, claims=claims)}
        except DatabaseLost as lost:
            for carry, _, _ in reserved:  # Whether or not the commit happened, the row allows one of these moves.
                bridge.release(carry.device, carry.call)
                await self._close(carry, lost)
                await hub.settlement.send(Settle(Move.interrupt(carry.call, lost.message)))
            return again
        claimed = []
        for carry, claim, dispatch in reserved:
            stale, terms, seconds = rows.get(carry.call, (False, None, None))
            if seconds is not None:
                dispatch.seconds = seconds
                dispatch.terms = msgspec.json.decode(terms, type=Terms) if terms else Terms()
                claimed.append((dispatch, claim.link))
                continue
            bridge.release(carry.device, carry.call)
            if stale:
                again.append(carry)
            else:
                await self._close(carry, Refusal(Code.NOT_DISPATCHED))
        await bridge.send(claimed)
        return again

    def _reserve(self, carry: Carry) -> tuple[_Claim, Dispatch]:
        link = self._bridge.links.get(carry.device)
        if link is None or link.nonce != carry.link or not link.open:
            raise Refusal(Code.DEVICE_OFFLINE, "The device is no longer on that link, so nothing ran.")
        snapshot = self._hub.authorities.last[carry.device]
        served = _standing(snapshot, carry)
        connection = snapshot.connections[carry.authority.tool.plugin]
        dispatch = Dispatch(
            call=carry.call,
            device=carry.device,
            token=carry.token,
            authority=carry.authority,
            authority_digest=served.authority_digest if served else digest_of(carry.authority),
            body=carry.body,
            body_digest=digest_bytes(carry.body),
            terms=Terms(),
            seconds=connection.timeout or self._hub.settings.call_deadline,
            kept=carry.kept,
            contract=served.contract if served else None,
        )
        digests = dispatch.authority_digest, dispatch.body_digest
        nonce = link.reserve(dispatch)
        return _Claim(
            carry.call, carry.device, nonce, snapshot.device.serial, carry.token, carry.kept, *digests
        ), dispatch

    async def _close(self, carry: Carry, refusal: Refusal) -> None:
        """This changes nothing if the call was claimed before."""
        await self._hub.settlement.send(Settle(Move.unsent(carry.call, refusal.code, refusal.message)))


def _standing(snapshot: Snapshot, carry: Carry) -> Served | None:
    """Refuses a call whose authority is not the present one. Gives its tool, unless it is a listing."""
    authority, device = carry.authority, snapshot.device
    fenced = Refusal(Code.FENCED, "The call did not run, because its authority changed after it was admitted.")
    connection = snapshot.connections.get(authority.tool.plugin)
    if connection is None or device.revoked or device.suspended:
        raise fenced
    if carry.token is not None:
        try:
            check_standing(snapshot, snapshot.tokens[carry.token])
        except (KeyError, Refusal):
            raise fenced from None
    if authority.tool.tool == LISTING:
        revision = snapshot.permission_revisions[connection.id]
        if authority != authority_of(connection, LISTING, LISTING, device.generation, revision):
            raise fenced
        return None
    served = snapshot.served.get(snapshot.own_names.get((connection.name, authority.tool.tool), ""))
    if served is None or served.authority != authority or (carry.token and served.permission(time.time()) == "deny"):
        raise fenced
    return served
