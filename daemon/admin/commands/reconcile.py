"""`gatepost reconcile`."""

import click

from gatepost.protocol.requests.decisions import Reconcile
from gatepost.protocol.requests.history import CallView

from ..command import command
from ..invocation import Invocation


@command()
@click.argument("call", metavar="ID")
@click.option("--succeeded", is_flag=True, help="You found its effect.")
@click.option("--failed", is_flag=True, help="You know that it had none. The agent may then ask for it again.")
@click.option("--note", help="How you know, for the record.")
def reconcile(cli: Invocation, call: str, succeeded: bool, failed: bool, note: str | None) -> None:
    """Say what became of an uncertain write."""
    if succeeded == failed:
        raise click.UsageError("Give either --succeeded or --failed.")
    resolved = cli.ask_owner(Reconcile(call, succeeded, note), CallView)
    cli.answer(resolved, f"Recorded on your word. The call's state is now {resolved.state}.")
