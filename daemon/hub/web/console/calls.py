"""The history, one call's page, and reconciling."""

from datetime import UTC, datetime

import trio
from msgspec.structs import replace
from quart import Blueprint, Response, request

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import Reconcile, ShowProposal
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.history import ListCalls, ShowCall
from gatepost.protocol.requests.tokens import ListTokens
from gatepost.protocol.states import State

from ...owner import decisions, devices, history, tokens
from ...tallies import read_tallies
from .approvals import make_cards, online_devices
from .chart import draw
from .door import Visit, checked, signed_in
from .pages import page, see_other
from .values import lay_out

blueprint = Blueprint("calls", __name__, url_prefix="/calls")

SEARCH_DEPTH = 40_000
"""No index serves a filter by tool, agent or device, as it would cost every call. So one page reads only so many."""

_PAGE = 50


@blueprint.get("")
@signed_in()
async def index(visit: Visit) -> Response:
    caller = visit.caller
    chosen = {name: text for name in ("tool", "state", "agent", "device", "grain") if (text := request.args.get(name))}
    tool = chosen.get("tool", "").strip()
    query = checked(
        ListCalls,
        tool=tool if not tool or {"*", "?"} & set(tool) else f"*{tool}*",
        states=chosen.get("state", "").split(),
        agent=chosen.get("agent"),
        device=chosen.get("device"),
        before=request.args.get("before"),
        limit=_PAGE + 1,
    )
    horizon = await history.horizon(caller, query, SEARCH_DEPTH)
    calls = await history.list_calls(caller, replace(query, after=horizon))
    grain = "day" if chosen.get("grain") == "day" else "hour"
    return page(
        "calls.html",
        calls=calls[:_PAGE],
        older=calls[_PAGE - 1].id if len(calls) > _PAGE else horizon,
        searched_to=_time_of(horizon) if horizon and len(calls) <= _PAGE else None,
        chart=draw(await read_tallies(caller, query, grain)),
        first_id_at=_first_id_at,
        grain=grain,
        chosen=chosen,
        states=State,
        devices=await devices.list_devices(caller, ListDevices()),
        tokens=await tokens.list_tokens(caller, ListTokens()),
    )


@blueprint.get("/<call>")
@signed_in(approvers=True)
async def show(visit: Visit, call: str) -> Response:
    """An approver sees a call only while it waits."""
    full = "full" in request.args
    try:
        proposal = await decisions.show_proposal(visit.caller, ShowProposal(call), visit.sign_in.token)
    except Refusal as refusal:
        if visit.sign_in.approver or refusal.code not in (Code.CONFLICT, Code.APPROVAL_LAPSED):
            raise
    else:
        (card,) = await make_cards([proposal], await online_devices(visit), full)
        return page("proposal.html", card=card)
    found = await history.show_call(visit.caller, ShowCall(call))
    arguments, result = await trio.to_thread.run_sync(
        lambda: (lay_out(found.arguments, full), lay_out(found.result, full))
    )
    return page("call.html", call=found, arguments=arguments, result=result)


@blueprint.post("/<call>/reconcile")
@signed_in()
async def reconcile(visit: Visit, call: str) -> Response:
    form = await request.form
    await decisions.reconcile(
        visit.caller, checked(Reconcile, id=call, succeeded=form.get("succeeded"), note=form.get("note"))
    )
    return see_other("calls.show", call=call)


def _first_id_at(moment: datetime) -> str:
    return f"{int(moment.timestamp() * 1e6):013x}"


def _time_of(first_id: str) -> datetime:
    return datetime.fromtimestamp(int(first_id, 16) / 1e6, UTC)
