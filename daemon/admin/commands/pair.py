"""`gatepost pair`."""

import click

from gatepost.protocol.requests.devices import Pair, PairingCode

from ..command import command
from ..durations import format_duration
from ..invocation import Invocation


@command()
@click.option(
    "--no-owner-commands",
    is_flag=True,
    help="The device can manage its plugins, but cannot approve, change permissions, make tokens or sign in.",
)
def pair(cli: Invocation, no_owner_commands: bool) -> None:
    """Make a one-use code that enrols a device."""
    pairing = cli.ask_owner(Pair(not no_owner_commands), PairingCode)
    channel = "" if cli.home.channel == "stable" else f" --channel {cli.home.channel}"
    cli.answer(
        pairing,
        f"Run this on the device within {format_duration(pairing.expires_in)}. It must be able to reach {pairing.hub}.",
        "",
        f"  gatepost enroll {pairing.code}{channel} --name NAME",
    )
