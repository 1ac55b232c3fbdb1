"""`gatepost runner`."""

from functools import partial

from ..command import command
from ..invocation import Invocation, print_json
from .hub import tethered_option


@command()
@tethered_option
def runner(cli: Invocation, tethered: bool) -> None:
    """Run this device's daemon, with its plugins."""
    home, settings = cli.home, cli.settings

    from gatepost.daemon.lifecycle import run_daemon, stop_with_parent
    from gatepost.daemon.runner.app import open_runner
    from gatepost.daemon.runner.runner import Runner

    from ..local import open_local_runner

    def announce(running: Runner) -> None:
        if cli.json:
            print_json({"device": running.name}, indent=0)
        cli.say(f"The runner of {running.name} is ready. See `gatepost status`.")

    if tethered:
        stop_with_parent()
    open_daemon = partial(open_local_runner, cli.owner) if tethered else open_runner
    run_daemon(home, settings, "runner", open_daemon, announce)
