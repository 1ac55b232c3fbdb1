"""Listing tools, and setting the owner's rule for each."""

import time
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.permissions import ListTools, SetPermission, ToolView

from ..authority import LONGEST_ALLOWANCE, Served, Snapshot
from ..caller import OWNER, Caller
from ..changes import advance_permission, changing
from ..database import load_queries
from .devices import live_devices, several_devices

SQL = load_queries(__file__)


@OWNER
async def list_tools(caller: Caller, request: ListTools) -> list[ToolView]:
    return [view for snapshot in await _snapshots(caller, request.device) for view in _views(snapshot)]


@OWNER
async def set_permission(caller: Caller, request: SetPermission) -> list[ToolView]:
    hub = caller.hub
    snapshot, tools = _matching(await _snapshots(caller, request.device), request.tool)
    for tool in tools:
        _check(request, tool)
    device = snapshot.device.id
    async with changing(hub, device) as tx:
        changed = set()
        for tool in tools:
            connection, served = snapshot.connections[tool.plugin].id, snapshot.served.get(tool.name)
            if await tx.run(
                SQL.set,
                device=device,
                connection=connection,
                tool=tool.tool,
                rule=request.rule,
                seconds=None if request.rule == "allow" and not tool.write else request.seconds,
                basis=served.basis if served and request.rule == "allow" else None,
                who=caller.who,
            ):
                changed.add(connection)
        for connection in changed:
            await advance_permission(tx, device, connection)
    names = {tool.name for tool in tools}
    return [view for view in _views(await hub.authorities.load(device)) if view.name in names]


async def _snapshots(caller: Caller, name: str | None) -> list[Snapshot]:
    return [await caller.hub.authorities.load(device.id) for device in await live_devices(caller, name)]


def _matching(snapshots: list[Snapshot], glob: str) -> tuple[Snapshot, list[ToolView]]:
    found = [
        (snapshot, tools)
        for snapshot in snapshots
        if (tools := [view for view in _views(snapshot) if fnmatchcase(view.name, glob)])
    ]
    if not found:
        raise Refusal(Code.UNKNOWN_TOOL, f"No tool matches {glob[:128]}.", "See `gatepost tool list`.")
    if len(found) > 1:
        raise several_devices(snapshot.device.name for snapshot, _ in found)
    return found[0]


def _check(request: SetPermission, tool: ToolView) -> None:
    if request.seconds and not tool.write and tool.rule in ("ask", "deny") and not tool.until:
        raise Refusal(
            Code.CONFLICT,
            f"{tool.name} is a read that is set to {tool.rule}. When the time was up, it would go back to allow.",
            "Leave out --for, and set it back yourself.",
        )
    if request.rule != "allow":
        return
    if tool.withheld:
        raise Refusal(
            Code.CONTRACT_CHANGED,
            f"{tool.name} is withheld: {tool.withheld}",
            f"Run `gatepost plugin review {tool.plugin}` on {tool.device}.",
        )
    if tool.write and not tool.local:
        raise Refusal(
            Code.NOT_PERMITTED,
            f"{tool.name} is an external write, so it can only be ask or deny.",
            "A write is local if its plugin is sandboxed with --no-network, and has no socket or hardware. "
            "If the tool only reads, see `gatepost tool mark-read`.",
        )
    if tool.write and not 0 < (request.seconds or 0) <= LONGEST_ALLOWANCE:
        raise Refusal(
            Code.NOT_PERMITTED,
            f"{tool.name} is a local write, which can be allowed for at most a day.",
            "Give a time, such as --for 2h.",
        )


def _views(snapshot: Snapshot) -> list[ToolView]:
    views, now = [], time.time()
    for connection in snapshot.connections.values():
        for tool in connection.tools:
            name = exposed_name(tool.name, connection.name)
            served = snapshot.served.get(name)
            if served and served.contract.extras.reconciler:
                continue
            view = ToolView(
                name=name,
                device=snapshot.device.name,
                plugin=connection.name,
                tool=tool.name,
                description=tool.accepted.description if tool.accepted else None,
                write=tool.write,
                local=connection.reach.local,
                rule=served.permission(now) if served else None,
                until=_until(served, now) if served else None,
                withheld=tool.withheld.reason if tool.withheld else None,
            )
            views.append(view)
    return views


def _until(served: Served, now: float) -> datetime | None:
    rule = served.rule
    if rule and rule.until and rule.until > now and rule.rule == served.permission(now):
        return datetime.fromtimestamp(rule.until, UTC)
    return None
