"""What a runner asks over its link: to renew its lease, to publish its catalogue, and to act as its owner."""

from collections.abc import Sequence

import msgspec

from gatepost.capabilities.tickets import TICKET_MS, GestureTicket, verify_gesture, verify_proof
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import OwnerCommand, PublishCatalogue, RenewLease, Signed
from gatepost.protocol.orders import Order

from .caller import OWNER, Caller
from .changes import advance_serial
from .database import Executor, load_queries
from .doubt import inquire
from .link import DEVICE, Link, log
from .link import SQL as LINK_SQL

SQL = load_queries(__file__)


@DEVICE
async def renew_lease(link: Link, request: RenewLease) -> Signed:
    """A lease is renewed only for a runner whose fence is up to date."""
    hub, device = link.hub, link.device
    proof = verify_proof(
        request.proof,
        link.public_key,
        hub.settings.channel,
        device=device.id,
        generation=device.generation,
        challenge=link.challenge,
    )
    if (proof.app_version, proof.catalogue) != (link.app_version, link.catalogue):
        raise Refusal(Code.LEASE_FAILED, "The runner's version or catalogue is not the one that the hub holds.")
    renewed = await hub.db.row(LINK_SQL.renew, device=device.id, link=link.nonce, seconds=hub.settings.lease_seconds)
    if renewed != (True,):
        await link.sync_fence()
    if renewed is None:
        raise _superseded()
    return link.grant(proof.nonce)


@DEVICE
async def publish_catalogue(link: Link, request: PublishCatalogue) -> None:
    hub, device, digest = link.hub, link.device, digest_of(request.connections)
    if not link.connected and digest != link.catalogue:
        raise Refusal(Code.LEASE_FAILED, "The catalogue is not the one that the lease was given for.")
    async with hub.db.transaction() as tx:
        serial = await advance_serial(tx, device.id)
        if not link.connected:
            await tx.run(
                LINK_SQL.connect,
                device=device.id,
                generation=device.generation,
                seen=device.seen,
                pod=hub.pod,
                link=link.nonce,
                version=link.app_version,
                seconds=hub.settings.lease_seconds,
            )
        await store_catalogue(tx, link, request.connections)
    link.catalogue = digest
    if not link.connected:
        link.since = serial
        if hub.bridge.links.get(device.id, link).since <= serial:  # A later link's commit may have answered sooner.
            hub.bridge.links[device.id] = link
        log.info("link open", device=device.name, owner=device.owner)
        await inquire(hub, device.id)
    hub.signals.fire(f"device:{device.id}")


async def store_catalogue(tx: Executor, link: Link, connections: Sequence[Connection]) -> None:
    """In a transaction that has advanced the device's serial. A stalled pod can get here after the device has moved."""
    if not await tx.run(LINK_SQL.holds, device=(device := link.device.id), link=link.nonce):
        raise _superseded()
    rows = {c.id: {"id": c.id, "name": c.name, "report": to_json(c).decode()} for c in connections}
    await tx.run(SQL.store_connections, device=device, connections=to_json(list(rows.values())))
    accepted = (tool.accepted for connection in connections for tool in connection.tools if tool.accepted)
    await tx.run(SQL.store_contracts, contracts=to_json({digest_of(c): to_json(c).decode() for c in accepted}))


@DEVICE
async def owner_command(link: Link, request: OwnerCommand) -> msgspec.Raw:
    ticket = await spend_gesture(link, request.ticket, request.order)
    device = link.device
    if not device.owner_commands:
        raise Refusal(
            Code.NOT_PERMITTED, "This device was paired with --no-owner-commands.", "Run the command on the hub's host."
        )
    caller = Caller(link.hub, device.owner, device.id, f"{ticket.user}@{device.name}")
    return msgspec.Raw(await OWNER.run(caller, request.order))


async def spend_gesture(link: Link, signed: Signed, order: Order) -> GestureTicket:
    now = link.now()
    ticket = verify_gesture(signed, link.public_key, link.hub.settings.channel, link.nonce, order, now)
    link.gestures = {nonce: at for nonce, at in link.gestures.items() if at + TICKET_MS > now}
    if ticket.nonce in link.gestures:
        raise Refusal(Code.NOT_PERMITTED, "The gesture ticket was already used.")
    link.gestures[ticket.nonce] = ticket.issued_at
    if (await link.hub.authorities.load(link.device.id)).device.generation != link.device.generation:
        raise Refusal(Code.DEVICE_REVOKED)
    return ticket


def _superseded() -> Refusal:
    return Refusal(Code.LEASE_FAILED, "This link no longer holds the device.")
