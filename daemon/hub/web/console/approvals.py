"""The first page: what waits for a decision, and the writes in doubt."""

from typing import NamedTuple

import trio
from quart import Blueprint, Response, request

from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ListApprovals, Proposal
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.history import ExportCalls
from gatepost.protocol.states import State

from ...owner import decisions, devices, history
from .. import json_response
from .door import Visit, checked, current_visit, signed_in, wants_json
from .pages import page, see_other
from .values import Layout, lay_out

blueprint = Blueprint("approvals", __name__)

_MOST_SHOWN = 25
_HOLD_SECONDS = 25
_LOOK_SECONDS = 3  # No signal says that an approval has lapsed, a device has gone or the sign-in has ended.

_OUTCOMES = {
    State.IN_FLIGHT: "Approved. It is running.",
    State.SUCCEEDED: "Approved. It succeeded.",
    State.FAILED: "Approved. It ran and failed.",
    State.FAILED_BEFORE_DISPATCH: "Approved, but it did not run.",
}


class Card(NamedTuple):
    call: Proposal
    arguments: Layout | None
    answers: Layout | None
    online: bool


@blueprint.get("/")
@signed_in(approvers=True)
async def index(visit: Visit) -> Response:
    """With `?seen=VERSION` it holds its answer until the page would differ from that version."""
    hub, until = visit.caller.hub, trio.current_time() + _HOLD_SECONDS
    doubts = ExportCalls(states=(State.UNCERTAIN,), writes=True, limit=_MOST_SHOWN + 1)
    while True:
        changed = hub.signals.upcoming(f"attention:{visit.caller.owner}")
        waiting = await decisions.list_approvals(visit.caller, ListApprovals(), visit.sign_in.token)
        uncertain = [] if visit.sign_in.approver else await history.export_calls(visit.caller, doubts)
        online = await online_devices(visit)
        version = digest_of([[(call.id, call.device in online) for call in waiting], [call.id for call in uncertain]])
        if version != request.args.get("seen") or trio.current_time() >= until or hub.stopping.is_set():
            break
        await _first_of(changed, hub.stopping)
        visit = await current_visit()
    cards = await make_cards(waiting[::-1][:_MOST_SHOWN], online)
    return page(
        "approvals.html", cards=cards, waiting=len(waiting), uncertain=uncertain, most=_MOST_SHOWN, version=version
    )


@blueprint.post("/calls/<call>/decide")
@signed_in(approvers=True)
async def decide(visit: Visit, call: str) -> Response:
    form = await request.form
    await decisions.check_reach(visit.caller, call, visit.sign_in.token)
    shown = checked(Approve, id=call, digest=form.get("digest"))
    match form.get("decision"):
        case "approve":
            call_now = await decisions.approve(visit.caller, shown)
            outcome = _OUTCOMES.get(call_now.state, "Approved. Its outcome is uncertain.")
        case "deny":
            await decisions.deny(visit.caller, Deny(shown.id, shown.digest))
            outcome = "Denied. It will not run."
        case _:
            raise Refusal(Code.INVALID_REQUEST, "The decision must be approve or deny.")
    return json_response({"outcome": outcome}) if wants_json() else see_other("approvals.index")


async def online_devices(visit: Visit) -> set[str]:
    return {device.name for device in await devices.list_devices(visit.caller, ListDevices()) if device.online}


async def make_cards(calls: list[Proposal], online: set[str], full: bool = False) -> list[Card]:
    return await trio.to_thread.run_sync(
        lambda: [Card(c, lay_out(c.arguments, full), lay_out(c.answers, full), c.device in online) for c in calls]
    )


async def _first_of(*events: trio.Event) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    with trio.move_on_after(_LOOK_SECONDS):
        async with trio.open_nursery() as nursery:
            for event in events:
                nursery.start_soon(wait, event)
