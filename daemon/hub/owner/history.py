"""Reading the record of calls."""

import re
from typing import Any

import msgspec
from msgspec.structs import asdict

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.history import CallDetail, CallRecord, CallView, ExportCalls, ListCalls, ShowCall
from gatepost.protocol.states import State

from ..caller import OWNER, Caller
from ..database import load_queries
from .devices import find_device

SQL = load_queries(__file__)

NULL = msgspec.Raw(b"null")
_TIME_DIGITS = 13
_WILDCARDS = str.maketrans("*?", "%_")


class StoredBody(msgspec.Struct):
    """The parts of a `Body` that a person is shown, with every number as it was sent."""

    arguments: msgspec.Raw = msgspec.Raw(b"{}")
    round: msgspec.Raw = NULL


@OWNER
async def list_calls(caller: Caller, request: ListCalls) -> list[CallView]:
    return await caller.hub.db.all(
        CallView,
        SQL.list,
        **await filters(caller, request),
        states=sorted(set(request.states)) or None,
        unusual=_unusual(request),
        writes=request.writes,
        within=request.within,
        before=request.before,
        after=request.after or "",
        limit=request.limit,
    )


@OWNER
async def export_calls(caller: Caller, request: ExportCalls) -> list[CallRecord]:
    return await _records(caller, await list_calls(caller, request))


@OWNER
async def show_call(caller: Caller, request: ShowCall) -> CallDetail:
    (record,) = await _records(caller, [await find_call(caller, request.id)])
    body, result = await caller.hub.db.row(SQL.bodies, call=record.id) or (None, None)
    return CallDetail(
        **asdict(record),
        arguments=msgspec.json.decode(body, type=StoredBody).arguments if body else NULL,
        result=msgspec.Raw(result.strip()) if result else NULL,
    )


async def find_call(caller: Caller, call: str) -> CallView:
    if found := await caller.hub.db.one(CallView, SQL.find, call=call, owner=caller.owner, device=caller.device):
        return found
    raise Refusal(Code.NOT_FOUND, f"There is no call {call[:64]}.", "See `gatepost calls`.")


async def filters(caller: Caller, request: ListCalls) -> dict[str, str | None]:
    """Whose calls are meant, as a query's parameters."""
    return {
        "owner": caller.owner,
        "device": caller.device if request.device is None else (await find_device(caller, request.device)).id,
        "tool": request.tool and re.sub(r"[\\%_]", r"\\\g<0>", request.tool).translate(_WILDCARDS),
        "agent": request.agent,
    }


async def horizon(caller: Caller, request: ListCalls, depth: int) -> str | None:
    """An `after` that keeps the request from reading more than `depth` calls, or None where it needs none."""
    narrowed = request.tool or request.agent or request.device or caller.device
    if not narrowed and (not request.states or _unusual(request)):
        return None
    row = await caller.hub.db.row(SQL.horizon, owner=caller.owner, before=request.before, depth=depth)
    return row[0][:_TIME_DIGITS] if row else None  # The rest of the id may be another device's.


def _unusual(request: ListCalls) -> bool:
    return bool(request.states) and {State.IN_FLIGHT, State.SUCCEEDED}.isdisjoint(request.states)


async def _records(caller: Caller, views: list[CallView]) -> list[CallRecord]:
    """A call may have moved on since it was listed, so its state is read again, together with its facts."""
    rows: dict[str, Any] = dict(await caller.hub.db.rows(SQL.evidence, calls=[view.id for view in views]))
    channel = {"channel": caller.hub.settings.channel}
    return [msgspec.convert(asdict(view) | channel | rows[view.id], CallRecord) for view in views if view.id in rows]
