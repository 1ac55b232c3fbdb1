"""`gatepost up`."""

import signal
import time
from pathlib import Path
from typing import Any

import click

from gatepost.daemon.up import Reported, running_daemons
from gatepost.protocol.errors import Refusal, Retry
from gatepost.protocol.requests.console import MakeSignInLink, SignInLink
from gatepost.protocol.requests.status import CONNECTED, HubStatus, RunnerStatus, Status

from ..command import command
from ..demo import prepare_folder, run_demo
from ..invocation import Invocation, print_json
from .console import show_link
from .hub import hub_options

_QUIET_SECONDS = 5


@command()
@click.option(
    "--demo",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Serve this folder with the files plugin, make one call, and print a token and a console link.",
)
@hub_options
def up(cli: Invocation, demo: Path | None, **flags: Any) -> None:
    """Run a hub, its database and a runner on this machine."""
    cli.flags |= flags
    if demo:
        prepare_folder(demo)
    try:
        with running_daemons(cli.settings, cli.owner, cli.flags, cli.note):
            device = _await_link(cli)
            url = cli.ask("hub", Status(), HubStatus).url
            ready = {"url": url, "mcp_url": f"{url}/mcp", "device": device}
            if demo:
                ready |= run_demo(cli, demo, url, device)
                show_link(cli, link := cli.ask("hub", MakeSignInLink(), SignInLink))
                cli.say()
                ready["console"] = link.url
            if cli.json:
                print_json(ready, indent=0)
            cli.say(f"Gatepost is up at {url}, with this machine as the device {device}. Ctrl-C stops it.", fg="green")
            if not demo:
                cli.say("In another terminal, `gatepost plugin add` adds tools, and `gatepost token create` an agent.")
            while True:
                signal.pause()
    except Reported as refusal:
        if cli.json:
            print_json(refusal.problem, indent=0)
        click.get_current_context().exit(1)


def _await_link(cli: Invocation) -> str:
    """The device's name. Whatever is in the way, the hub stays up, since mending it may need the hub."""
    began, told = time.monotonic(), None
    while True:
        try:
            runner = cli.ask("runner", Status(), RunnerStatus)
            if runner.link == CONNECTED:
                return runner.device
            problem = runner.blockers[0]
        except Refusal as refusal:
            problem = refusal.problem
        slow = time.monotonic() - began > _QUIET_SECONDS
        if problem.code is not told and (slow or problem.code.retry is not Retry.SAFE):
            told = problem.code
            cli.note(f"Waiting for the link ({problem.code}): {problem.message} {problem.remedy}", fg="yellow")
        time.sleep(0.25 if slow else 0.01)
