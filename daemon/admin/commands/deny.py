"""`gatepost deny`."""

import click

from gatepost.protocol.requests.decisions import Deny
from gatepost.protocol.requests.history import CallView

from ..command import command
from ..invocation import Invocation


@command()
@click.argument("call", metavar="ID")
def deny(cli: Invocation, call: str) -> None:
    """Refuse a waiting write."""
    denied = cli.ask_owner(Deny(call), CallView)
    cli.answer(denied, f"Denied. {denied.tool} did not run.")
