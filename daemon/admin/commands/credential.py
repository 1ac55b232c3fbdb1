"""`gatepost credential`."""

import click

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.plugins import ListPlugins, Options, PluginView, SetPlugin

from ..command import group
from ..invocation import Invocation
from .plugin_options import SECRET_NAME, this_shell
from .plugin_views import require_running


@group()
def credential(cli: Invocation) -> None:
    """Replace a plugin's secrets."""


@credential.command("set")
@click.argument("plugin")
@click.argument("keys", metavar="KEY...", type=SECRET_NAME, nargs=-1, required=True)
def set_secret(cli: Invocation, plugin: str, keys: tuple[str, ...]) -> None:
    """Replace a secret, from a hidden prompt or a line of standard input, and restart the plugin."""
    held = {view.name: view.secrets for view in cli.ask_runner(ListPlugins(), list[PluginView])}
    if plugin not in held:
        raise Refusal(Code.NOT_FOUND, f"This device has no plugin named {plugin!r}.", "See `gatepost plugin list`.")
    for key in keys:
        if held[plugin] and key not in held[plugin]:
            cli.note(f"{key} is new, and replaces nothing. {plugin} already has {', '.join(held[plugin])}.")
    options = Options(secrets={key: cli.secret(key) for key in keys})
    view = require_running(cli.ask_runner(SetPlugin(plugin, this_shell(), options), PluginView))
    cli.answer(view, f"{plugin} is {view.state}, with its new {' and '.join(keys)}.")
