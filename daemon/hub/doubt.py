"""Resolves an uncertain write by evidence: the device's journal, the plugin's reconcile tool, or the owner's word."""

import msgspec
import structlog
import trio

from gatepost.protocol.calls import Body, Intent
from gatepost.protocol.codec import convert, parse_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Inquiry
from gatepost.protocol.provider import ReconcileAnswer
from gatepost.protocol.states import Event, Evidence, State

from .authority import Served, Snapshot
from .caller import Caller
from .calls import run_own_call
from .database import load_queries
from .drafts import Draft, draft_own_call, new_body, printable
from .hub import Hub
from .outcomes import STORED_DEPTH
from .settlement import Move

SQL = load_queries(__file__)
log = structlog.get_logger()

_PAUSE_SECONDS = 1
_LOOK_SECONDS = 60


async def reconcile_by_owner(caller: Caller, call: str, succeeded: bool, note: str | None) -> None:
    hub = caller.hub
    row = await hub.db.row(SQL.find, call=call, owner=caller.owner, device=caller.device)
    if row is None:
        raise Refusal(Code.NOT_FOUND, f"There is no call {call[:64]}.", "See `gatepost calls --state uncertain`.")
    state, write, evidence = row
    if not write:
        raise Refusal(Code.CONFLICT, f"The call {call} is a read, so there is nothing to reconcile.")
    event = Event.PROVED_DONE if succeeded else Event.PROVED_NOT_DONE
    move = Move(call, event, Evidence.OWNER, author=caller.who, note=note and printable(note, 4000))
    if not await hub.settlement.apply(move):
        raise Refusal(Code.CONFLICT, f"The call {call} is not in doubt: it is {state}, on the {evidence}'s evidence.")


async def inquire(hub: Hub, device: str | None = None) -> None:
    """Asks journals about the writes that this pod is not expecting a receipt for."""
    for device_id, call, claimed_by in await hub.db.rows(SQL.unreported, pod=hub.pod, device=device):
        if (link := hub.bridge.links.get(device_id)) and call not in link.sent:
            link.wire.post(Inquiry(call, claimed_by))


async def serve_doubt(hub: Hub) -> None:
    async with trio.open_nursery() as nursery:
        while True:
            await trio.sleep(_PAUSE_SECONDS)
            await inquire(hub)
            for call, device in await hub.db.rows(SQL.take_due, pod=hub.pod):
                nursery.start_soon(_ask_plugin, hub, call, device)


async def _ask_plugin(hub: Hub, call: str, device: str) -> None:
    try:
        with trio.move_on_after(_LOOK_SECONDS):
            if found := await _look_for(hub, call, device):
                await hub.settlement.apply(found)
    except Refusal as refusal:
        log.info("not reconciled", call=call, code=str(refusal.code))


async def _look_for(hub: Hub, call: str, device: str) -> Move | None:
    row = await hub.db.row(SQL.body, call=call)
    intent = row and msgspec.json.decode(row[0], type=Intent)
    if not row or not intent or not (tool := _reconciler(await hub.authorities.load(device), intent)):
        return None
    arguments = convert(parse_json(row[1], STORED_DEPTH), Body).arguments
    query = {"idempotencyKey": intent.idempotency_key, "tool": intent.authority.tool.tool, "arguments": arguments}

    def draft(snapshot: Snapshot) -> Draft:
        if not (now := _reconciler(snapshot, intent)):
            raise Refusal(Code.CONTRACT_CHANGED)
        return draft_own_call(hub, snapshot, now.name, now.connection, now.authority, new_body(arguments=query))

    outcome = await run_own_call(hub, device, draft)
    if outcome.state is not State.SUCCEEDED or not outcome.result:
        return None
    answer = convert(outcome.result.get("structuredContent"), ReconcileAnswer, Code.RESULT_INVALID)
    if answer.outcome == "unknown":
        return None
    event = Event.PROVED_DONE if answer.outcome == "succeeded" else Event.PROVED_NOT_DONE
    note = printable(f"{answer.detail} (call {outcome.call})".lstrip(), 4000)
    return Move(call, event, Evidence.PLUGIN, author=tool.name, note=note)


def _reconciler(snapshot: Snapshot, intent: Intent) -> Served | None:
    """Only under the write's own connection and settings: elsewhere, what it finds is about something else."""
    write = snapshot.served.get(intent.tool)
    then = intent.authority
    if not write or not write.contract.extras.reconcile:
        return None
    if (write.authority.connection, write.authority.connection_revision) != (then.connection, then.connection_revision):
        return None
    tool = snapshot.served.get(snapshot.own_names.get((write.connection.name, write.contract.extras.reconcile), ""))
    return tool if tool and not tool.write else None
