"""`gatepost tool`."""

from typing import get_args

import click

from gatepost.protocol.requests import plugins
from gatepost.protocol.requests.permissions import ListTools, Rule, SetPermission, ToolView

from ..command import DURATION, group
from ..invocation import Invocation
from ..views import clock

_device = click.option("--device", metavar="NAME", help="Only this device's tools.")


@group()
def tool(cli: Invocation) -> None:
    """See tools, and say which may run."""


@tool.command("list")
@_device
def list_tools(cli: Invocation, device: str | None) -> None:
    """List the tools, with the permission of each."""
    _show(cli, cli.ask_owner(ListTools(device), list[ToolView]))


@tool.command("set")
@click.argument("name", metavar="TOOL")
@click.argument("rule", type=click.Choice(get_args(Rule)))
@click.option("--for", "seconds", type=DURATION, help="Go back to the default after this long, such as 2h.")
@_device
def set_rule(cli: Invocation, name: str, rule: Rule, seconds: float | None, device: str | None) -> None:
    """Allow a tool, ask about each call, or deny it.

    TOOL is PLUGIN__TOOL, or a glob. A write can be allowed only if it is local, and then for at most a day.
    """
    _show(cli, cli.ask_owner(SetPermission(name, rule, seconds, device), list[ToolView]))


@tool.command("mark-read")
@click.argument("name", metavar="TOOL")
def mark_read(cli: Invocation, name: str) -> None:
    """Say that a tool only reads, where its server does not say.

    Run it on the tool's device. Calls to it then need no approval. The mark ends when the tool's contract changes.
    """
    marked = cli.ask_runner(plugins.MarkRead(name), plugins.ToolView)
    cli.answer(marked, f"{name} now counts as a read, until its contract changes.")


def _show(cli: Invocation, tools: list[ToolView]) -> None:
    cli.answer(tools)
    cli.table(
        ("tool", "device", "kind", "permission"),
        ((tool.name, tool.device, _kind(tool), _permission(tool)) for tool in tools),
        "There are no tools yet. Add some on a device with `gatepost plugin add`.",
    )


def _kind(tool: ToolView) -> str:
    return "read" if not tool.write else "local write" if tool.local else "external write"


def _permission(tool: ToolView) -> str:
    if tool.withheld:
        return f"withheld: {tool.withheld}"
    return f"{tool.rule} until {clock(tool.until)}" if tool.until else str(tool.rule)
