"""`gatepost action`."""

from functools import partial
from typing import Any

import click

from gatepost.protocol.requests.actions import ActionView, ClaimAction, CompleteAction, ListActions, RequestAction
from gatepost.protocol.requests.plugins import DraftPlugin, FromBuiltin

from ..command import group
from ..invocation import Invocation
from ..user_action import run_action
from ..views import from_now
from .plugin_adding import add_plugin, require_consent
from .plugin_options import options_from, shared_flags, this_shell
from .plugin_views import count_tools


@group()
def action(cli: Invocation) -> None:
    """Do what needs a person: set up a plugin that was asked for, or run a user-only tool."""


action.add_command(run_action)


@action.command()
@click.argument("kind")
@click.argument("label")
@click.option("--device", metavar="NAME", help="May be left out where there is only one.")
def request(cli: Invocation, kind: str, label: str, device: str | None) -> None:
    """Ask for a built-in plugin, named LABEL, to be set up on a device."""
    asked = cli.ask_owner(RequestAction(kind, label, device), ActionView)
    cli.answer(asked, f"Run this on {asked.device}. It expires {from_now(asked.expires_at)}.")
    cli.say(f"  gatepost action claim {asked.id}")


@action.command("list")
def list_actions(cli: Invocation) -> None:
    """List the device actions, newest first."""
    found = cli.ask_owner(ListActions(), list[ActionView])
    cli.answer(found)
    cli.table(
        ("id", "device", "kind", "label", "state", "expires"),
        (
            (
                a.id,
                a.device,
                a.kind,
                a.label,
                a.state,
                from_now(a.expires_at) if a.state in ("requested", "claimed") else None,
            )
            for a in found
        ),
        "No plugin has been asked for. Ask for one with `gatepost action request KIND LABEL`.",
    )


@action.command()
@click.argument("action_id", metavar="ID")
@shared_flags
def claim(cli: Invocation, action_id: str, **flags: Any) -> None:
    """Set up, on this device, the plugin that an action asks for. Its settings and secrets stay here."""
    require_consent(cli)
    claimed = cli.ask_runner(ClaimAction(action_id), ActionView)
    cli.step(f"Setting up the built-in {claimed.kind} as {claimed.label}.")
    draft = DraftPlugin(claimed.label, FromBuiltin(claimed.kind), this_shell())
    view = add_plugin(cli, draft, options_from(cli, **flags), partial(CompleteAction, claimed.id))
    cli.answer(view, f"{view.name} is {view.state}, with {count_tools(view)}.")
