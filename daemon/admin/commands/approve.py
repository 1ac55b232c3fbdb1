"""`gatepost approve`."""

import click

from gatepost.protocol.requests.decisions import Approve, Proposal, ShowProposal
from gatepost.protocol.requests.history import CallView

from ..command import command
from ..invocation import Invocation
from ..views import outcome, show_proposal


@command()
@click.argument("call", metavar="ID")
@click.option("--full", is_flag=True, help="Leave out no part of long arguments.")
@click.option("--digest", metavar="HEX", help="Approve only if the intent has this digest.")
def approve(cli: Invocation, call: str, full: bool, digest: str | None) -> None:
    """Show a waiting write, and run it if you say yes."""
    proposal = cli.ask_owner(ShowProposal(call), Proposal)
    cli.before_question()
    hidden = show_proposal(cli, proposal, full)
    cli.confirm("Run this write, though you have not seen all of it?" if hidden else "Run this write?")
    approved = cli.ask_owner(Approve(call, proposal.digest if digest is None else digest), CallView)
    cli.answer(approved, f"Approved. The call's state is now {outcome(approved)}. {approved.message or ''}".rstrip())
