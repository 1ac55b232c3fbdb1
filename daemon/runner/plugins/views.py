"""Two accounts of a plugin: the hub's, with no path or command in it, and its owner's, on the device."""

import shlex
from typing import Literal

from msgspec.structs import replace

from gatepost.daemon.outbound import origin_of
from gatepost.protocol.catalogue import Connection, Reach, Tool
from gatepost.protocol.contracts import contract_diff
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.requests.plugins import PluginView, ToolView
from gatepost.protocol.requests.status import PluginStatus

from ..sandbox import Sandbox
from .offers import Offers
from .records import Record

State = Literal["starting", "ready", "failed", "stopped"]


def connection_of(
    record: Record, sandbox: Sandbox, state: State, blocker: Code | None, tools: tuple[Tool, ...]
) -> Connection:
    grants = record.grants
    counts = len(grants.read), len(grants.write), len(grants.dev)
    return Connection(
        id=record.id,
        name=record.name,
        installation=record.installation,
        release=record.release,
        version=record.version,
        source=record.source,
        kind=record.builtin,
        runtime_revision=record.runtime_revision,
        connection_revision=record.connection_revision,
        credential_version=record.credential_version,
        reach=Reach(grants.sandboxed, grants.network, *counts, sandbox.is_local(grants)),
        timeout=record.timeout,
        state=state,
        blocker=blocker,
        tools=tools,
    )


def status_of(record: Record, state: State, pid: int | None, failure: Refusal | None) -> PluginStatus:
    problem = failure.problem if failure else None
    named = problem and replace(problem, remedy=problem.remedy.replace(" NAME", f" {record.name}"))
    return PluginStatus(record.name, state, pid, named)


def view_of(record: Record, status: PluginStatus, tools: tuple[Tool, ...], offers: Offers | None) -> PluginView:
    return PluginView(
        **{field: getattr(status, field) for field in PluginStatus.__struct_fields__},
        verified=bool(record.package),
        source=record.source,
        origin=_origin(record),
        version=record.version,
        cwd=record.cwd,
        env=tuple(record.env),
        settings={key: tuple(values) for key, values in record.settings.items()},
        secrets=record.secrets,
        read=record.grants.read,
        write=record.grants.write,
        dev=record.grants.dev,
        runtime=record.command.runtime if record.command else (),
        network=record.grants.network,
        sandboxed=record.grants.sandboxed,
        timeout=record.timeout,
        concurrency=record.concurrency,
        tools=tuple(map(tool_view, tools)),
        offer=digest_of(offers),
    )


def tool_view(tool: Tool) -> ToolView:
    if not tool.withheld:
        return ToolView(tool.name, (tool.accepted and tool.accepted.description) or "", tool.write, None, ())
    offered = tool.withheld.offered
    shown = offered or tool.accepted
    return ToolView(
        tool.name,
        (shown and shown.description) or "",
        not (shown and shown.hints.read_only_hint),
        Problem(tool.withheld.code, tool.withheld.reason),
        tuple(contract_diff(tool.accepted, offered)) if offered else (),
    )


def _origin(record: Record) -> str:
    if record.package:
        return record.package.name
    return shlex.join(record.command.argv) if record.command else origin_of(record.url or "")
