"""Device actions: requested here, claimed by a gesture on the device, and completed under its signature."""

from secrets import token_hex

import msgspec

from gatepost.capabilities.keys import Purpose, open_signed
from gatepost.daemon.builtin.catalog import builtin
from gatepost.protocol.catalogue import Connection, PluginName
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order
from gatepost.protocol.requests.actions import (
    ACTION_SECONDS,
    ActionDone,
    ActionView,
    ListActions,
    PresentClaim,
    PresentCompletion,
    RequestAction,
    action_digest,
)

from .authority import SQL as AUTHORITY_SQL
from .caller import OWNER, Caller
from .changes import changing
from .database import Executor, load_queries
from .lease import spend_gesture, store_catalogue
from .link import DEVICE, Link
from .owner.devices import live_device

SQL = load_queries(__file__)

_AGAIN = "Ask again with `gatepost action request`."


@OWNER
async def request_action(caller: Caller, request: RequestAction) -> ActionView:
    hub, kind, label, action = caller.hub, request.kind, request.label, token_hex(6)
    builtin(kind)
    try:
        msgspec.convert(label, PluginName)
    except msgspec.ValidationError:
        remedy = "Use up to 32 letters, digits, hyphens and single underscores, starting with a letter or digit."
        raise Refusal(Code.INVALID_REQUEST, f"{label[:80]!r} cannot name a plugin.", remedy) from None
    device = await live_device(caller, request.device)
    if not device.online:
        raise Refusal(Code.DEVICE_OFFLINE, f"The device {device.name} is not connected.")
    if label in (await hub.authorities.load(device.id)).connections:
        raise Refusal(Code.CONFLICT, f"{device.name} already has a plugin named {label}.", "Choose another label.")
    await hub.db.run(
        SQL.request,
        id=action,
        device=device.id,
        generation=device.generation,
        kind=kind,
        label=label,
        digest=action_digest(action, kind, label, device.id, device.generation),
        seconds=ACTION_SECONDS,
    )
    return await _open_action(hub.db, caller.owner, device.id, action)


@OWNER
async def list_actions(caller: Caller, request: ListActions) -> list[ActionView]:
    return await caller.hub.db.all(ActionView, SQL.list, owner=caller.owner, device=caller.device, id=None)


@DEVICE
async def list_own_actions(link: Link, request: ListActions) -> list[ActionView]:
    """A device that may not act as its owner still sees what was asked of it."""
    return await list_actions(Caller(link.hub, link.device.owner, link.device.id, link.device.name), request)


@DEVICE
async def claim_action(link: Link, request: PresentClaim) -> ActionView:
    """A claim can be made again until the action expires, so a mistyped secret costs no new request."""
    await spend_gesture(link, request.ticket, Order.of(request.claim))
    await link.hub.db.run(SQL.claim, id=request.claim.id, device=link.device.id)
    return await _open_action(link.hub.db, link.device.owner, link.device.id, request.claim.id)


@DEVICE
async def complete_action(link: Link, request: PresentCompletion) -> None:
    hub, device = link.hub, link.device
    done = open_signed(ActionDone, request.done, link.public_key, Purpose.ACTION_DONE, hub.settings.channel)
    new = done.connection
    async with changing(hub, device.id, narrows=False) as tx:
        action = await _open_action(tx, device.owner, device.id, done.action)
        asked = "claimed", action.digest, action.generation, link.nonce, action.kind, action.label, "ready"
        if (action.state, done.digest, device.generation, done.link, new.kind, new.name, new.state) != asked:
            raise Refusal(Code.CONFLICT, "The completion is not that of a claimed action, as it was requested.", _AGAIN)
        rows = await tx.rows(AUTHORITY_SQL.connections, device=device.id)
        known = [msgspec.json.decode(report, type=Connection) for report, _ in rows]
        await store_catalogue(tx, link, [*(old for old in known if old.name != new.name), new])
        await tx.run(SQL.complete, id=action.id)


async def _open_action(db: Executor, owner: str, device: str, action_id: str) -> ActionView:
    action = await db.one(ActionView, SQL.list, owner=owner, device=device, id=action_id)
    if action is None:
        raise Refusal(Code.NOT_FOUND, f"This device has no action {action_id[:64]}.", "See `gatepost action list`.")
    if action.state == "expired":
        raise Refusal(Code.EXPIRED, "The action has expired.", _AGAIN)
    if action.state == "revoked":
        raise Refusal(Code.CONFLICT, "The action ended when its device was revoked.", _AGAIN)
    if action.state == "completed":
        raise Refusal(Code.CONFLICT, "The action is already completed.", "See `gatepost plugin list`.")
    return action
