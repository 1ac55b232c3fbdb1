"""`gatepost route`."""

import click

from gatepost.protocol.requests.events import AddRoute, ListRoutes, RemoveRoute, RouteView

from ..command import group
from ..invocation import Invocation


@group()
def route(cli: Invocation) -> None:
    """Choose whose work a plugin's events become."""


@route.command()
@click.argument("plugin")
@click.option("--token", metavar="NAME", required=True, help="The agent token whose workers get them.")
@click.option("--type", "glob", metavar="GLOB", default="*", help="Only events of these types, such as 'issues.*'.")
def add(cli: Invocation, plugin: str, token: str, glob: str) -> None:
    """Route a plugin's events from now on."""
    if not 0 < len(glob) <= 256:
        raise click.UsageError("--type takes a glob of 1 to 256 characters.")
    added = cli.ask_owner(AddRoute(plugin, token, glob), RouteView)
    cli.answer(added, f"Events of {plugin} that match {glob} now become work for {token} (route {added.id}).")
    if added.fenced:
        cli.say(f"The route is fenced: {added.fenced}.", fg="yellow")


@route.command("list")
def list_routes(cli: Invocation) -> None:
    """List the routes."""
    found = cli.ask_owner(ListRoutes(), list[RouteView])
    cli.answer(found)
    cli.table(
        ("id", "device", "plugin", "type", "token", "state"),
        ((r.id, r.device, r.plugin, r.type, r.token, f"fenced: {r.fenced}" if r.fenced else "live") for r in found),
        "There are no routes. Add one with `gatepost route add PLUGIN --token NAME`.",
    )


@route.command()
@click.argument("route_id", metavar="ID")
def remove(cli: Invocation, route_id: str) -> None:
    """End a route. The work that it has made stays."""
    cli.answer(cli.ask_owner(RemoveRoute(route_id), RouteView), f"Removed the route {route_id}.")
