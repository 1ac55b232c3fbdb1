"""`gatepost approvals`."""

import time
from typing import NoReturn

import click

from gatepost.protocol.errors import Refusal, Retry
from gatepost.protocol.requests.decisions import ListApprovals, Proposal

from ..command import command
from ..invocation import Invocation, print_json
from ..views import from_now, show_proposal

_POLL_SECONDS = 0.5
_PREVIEW = 60


@command()
@click.option("--watch", is_flag=True, help="Stay, and show each write as it comes. With --json, one line for each.")
def approvals(cli: Invocation, watch: bool) -> None:
    """List the writes that wait for a decision."""
    waiting = _waiting(cli)
    if watch:
        _watch(cli, waiting)
    cli.answer(waiting)
    cli.table(
        ("id", "lapses", "agent", "device", "tool", "arguments"),
        ((p.id, from_now(p.lapses_at), p.agent, p.device, p.tool, _preview(p)) for p in waiting),
        "Nothing is waiting.",
    )
    if waiting and not cli.json:
        cli.note("`gatepost approve ID` shows one in full, and asks.", dim=True)


def _waiting(cli: Invocation) -> list[Proposal]:
    found = page = cli.ask_owner(request := ListApprovals(), list[Proposal])
    while len(page) == request.limit:
        found = found + (page := cli.ask_owner(ListApprovals(page[-1].id), list[Proposal]))
    return found


def _preview(proposal: Proposal) -> str:
    text = bytes(proposal.arguments).decode()
    if text == "null":
        text = "⟦too long to list⟧"
    elif len(text) > _PREVIEW:
        text = f"{text[:_PREVIEW]}⟦{len(text) - _PREVIEW:,} more⟧"
    return f"(repeat) {text}" if proposal.intent.repeat_of else text


def _watch(cli: Invocation, waiting: list[Proposal]) -> NoReturn:
    cli.note("Watching for writes. Ctrl-C stops.", dim=True)
    seen: set[str] = set()
    trouble = None
    while True:
        for proposal in reversed(waiting):
            if proposal.id not in seen:
                _announce(cli, proposal)
        seen = {proposal.id for proposal in waiting}
        time.sleep(_POLL_SECONDS)
        try:
            waiting, trouble = _waiting(cli), None
        except Refusal as refusal:
            if refusal.code.retry is not Retry.SAFE:
                raise
            if trouble != (trouble := refusal.code):
                cli.note(f"{refusal.message} Still watching.", fg="yellow")


def _announce(cli: Invocation, proposal: Proposal) -> None:
    if cli.json:
        print_json(proposal, indent=0)
        return
    cli.say()
    if bytes(proposal.arguments) == b"null":
        cli.say("The arguments are too long to list. `approve` shows them.", fg="yellow")
    show_proposal(cli, proposal, full=False)
    cli.say(f"gatepost approve {proposal.id}    gatepost deny {proposal.id}", bold=True)
