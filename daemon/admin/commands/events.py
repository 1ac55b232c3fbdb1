"""`gatepost events`."""

from typing import get_args

import click

from gatepost.protocol.requests.events import EVENTS_A_PAGE, EventDetail, EventState, EventView, ListEvents, ShowEvent

from ..command import group
from ..invocation import Invocation
from ..views import clock, show_json

_SCREENFUL = 50


@group(invoke_without_command=True)
@click.option("--plugin", metavar="NAME", help="Only this plugin's.")
@click.option("--state", type=click.Choice(get_args(EventState)), help="Only those in this state.")
@click.option("--limit", type=click.IntRange(1), help=f"How many.  [default: {_SCREENFUL}, or all with --json]")
def events(cli: Invocation, plugin: str | None, state: EventState | None, limit: int | None) -> None:
    """List the events that plugins have received, newest first."""
    if click.get_current_context().invoked_subcommand:
        return
    limit = limit or (None if cli.json else _SCREENFUL)
    found: list[EventView] = []
    while size := min(limit - len(found), EVENTS_A_PAGE) if limit else EVENTS_A_PAGE:
        found += (
            page := cli.ask_owner(ListEvents(plugin, state, found[-1].number if found else None, size), list[EventView])
        )
        if len(page) < size:
            break
    cli.answer(found)
    cli.table(
        ("number", "time", "device", "plugin", "type", "conversation", "state"),
        ((e.number, clock(e.received_at), e.device, e.plugin, e.type, e.conversation, _outcome(e)) for e in found),
        "There are no events.",
    )
    if any(event.state != "routed" for event in found):
        cli.say("An event that is not routed made no work. See `gatepost route list`.", fg="yellow")


@events.command()
@click.argument("number", type=click.IntRange(1, 2**62))
@click.option("--full", is_flag=True, help="Leave out nothing of a long payload.")
def show(cli: Invocation, number: int, full: bool) -> None:
    """Show one event, with its payload."""
    event = cli.ask_owner(ShowEvent(number), EventDetail)
    cli.answer(event)
    cli.fields(
        ("Event", event.id),
        ("From", f"{event.plugin}, on {event.device}"),
        ("Type", event.type),
        ("Conversation", event.conversation),
        ("Received", clock(event.received_at)),
        ("State", _outcome(event)),
    )
    if not cli.json and show_json(cli, "Payload", event.payload, full):
        cli.say(f"See the rest with `gatepost events show {number} --full`.", fg="yellow")


def _outcome(event: EventView) -> str:
    return f"routed to {', '.join(event.agents)}" if event.agents else event.state
