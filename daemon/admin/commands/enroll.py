"""`gatepost enroll`."""

import click

from gatepost.protocol.requests.status import RunnerStatus

from ..command import NAME, command
from ..invocation import Invocation
from .status import status_of


@command()
@click.argument("code")
@click.option("--name", type=NAME, required=True, help="What the hub and its agents call this device.")
def enroll(cli: Invocation, code: str, name: str) -> None:
    """Enrol this machine with a hub.

    CODE comes from `gatepost pair`. Give `-` to read it from standard input, where `ps` does not show it.
    """
    import trio

    from gatepost.daemon.runner.enrolment import enrol

    trio.run(enrol, cli.home, cli.secret("Pairing code") if code == "-" else code, name)
    following = "Start it with `gatepost runner`, or for good with `gatepost service install runner`."
    if status_of(cli, "runner", RunnerStatus):
        following = "Its runner is connecting."
    cli.answer({"device": name}, f"This machine is enrolled as {name}. {following}")
