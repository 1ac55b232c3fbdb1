"""`gatepost hub`."""

from collections.abc import Callable
from typing import Any

import click

from ..command import command
from ..invocation import Invocation, print_json

_OPTIONS = (
    click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 picks a free one.  [default: 8471]"),
    click.option("--host", metavar="HOST", help="Beyond loopback, it needs TLS or a proxy.  [default: 127.0.0.1]"),
    click.option("--database", metavar="DSN", help="PostgreSQL to use, in place of the embedded one."),
    click.option("--redis", metavar="URL", help="Joins this hub to others on the same database."),
    click.option("--keys", metavar="DIR", help="The folder of its signing keys."),
    click.option("--public-url", metavar="URL", help="Where agents and devices reach it."),
    click.option("--tls-cert", metavar="FILE", help="A PEM certificate chain."),
    click.option("--tls-key", metavar="FILE", help="That certificate's key."),
    click.option("--behind-proxy", is_flag=True, default=None, help="A proxy in front of it ends TLS."),
)
tethered_option = click.option("--tethered", is_flag=True, hidden=True)
"""For the children of `up`."""


def hub_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@command()
@hub_options
@tethered_option
def hub(cli: Invocation, tethered: bool, **flags: Any) -> None:
    """Run a hub, which agents call and devices connect to."""
    cli.flags |= flags
    home, settings = cli.home, cli.settings

    from gatepost.daemon.hub.app import open_hub
    from gatepost.daemon.hub.hub import Hub
    from gatepost.daemon.lifecycle import run_daemon, stop_with_parent

    def announce(running: Hub) -> None:
        if cli.json:
            print_json({"url": running.url, "mcp_url": f"{running.url}/mcp"}, indent=0)
        cli.say(f"The hub is ready at {running.url}. Add a device with `gatepost pair`.")

    if tethered:
        stop_with_parent()
    run_daemon(home, settings, "hub", open_hub, announce)
