"""`gatepost plugin`."""

import os
import sys
from itertools import takewhile
from pathlib import Path
from types import NoneType
from typing import Any

import click

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests import plugins as requests
from gatepost.protocol.requests.plugins import PluginView

from ..command import Command, group
from ..invocation import Invocation
from .plugin_adding import add_plugin, require_consent
from .plugin_options import options_from, shared_flags, this_shell
from .plugin_views import count_tools, require_running, show_changes, show_plugin, show_problem


@group()
def plugin(cli: Invocation) -> None:
    """Add and manage this device's MCP servers."""


class _WithCommand(Command):
    """The server's command must follow `--`. Otherwise its flags would be taken for ours: `npx -y` would be a yes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours = list(takewhile("--".__ne__, args))
        try:
            if super().parse_args(ctx, list(ours)):
                ctx.fail("Give only one NAME.")
        except click.UsageError as error:
            if not (isinstance(error, click.BadParameter) or "--" in args):
                ctx.fail(f"{error.format_message()} A server's command goes after `--`.")
            raise
        ctx.params["argv"] = tuple(args[len(ours) + 1 :])
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@plugin.command("add", cls=_WithCommand, context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--builtin", metavar="KIND", help="files, github or feishu.")
@click.option("--bundle", metavar="FILE_OR_URL", help="A .mcpb file or a runtime manifest.")
@click.option("--sha256", metavar="HEX", help="The digest of the --bundle file.")
@click.option("--url", metavar="URL", help="A Streamable HTTP server that this device can reach.")
@shared_flags
def add(
    cli: Invocation,
    name: str,
    argv: tuple[str, ...],
    builtin: str | None,
    bundle: str | None,
    sha256: str | None,
    url: str | None,
    **flags: Any,
) -> None:
    """Start an MCP server, show its tools and grants, and pin them.

    Paths in COMMAND become proposed grants. Adding a bundle again under the same name upgrades it.
    """
    if sum(map(bool, (argv, builtin, bundle, url))) != 1:
        raise click.UsageError("Give exactly one of -- COMMAND, --builtin, --bundle and --url.")
    if bool(bundle) != bool(sha256):
        raise click.UsageError("--bundle and --sha256 go together. Get the digest from the bundle's publisher.")
    source: requests.Source = requests.FromCommand(argv)
    if builtin:
        source = requests.FromBuiltin(builtin)
    elif bundle and sha256:
        source = requests.FromBundle(os.path.expanduser(bundle), sha256)
    elif url:
        source = requests.FromUrl(url)
    require_consent(cli)
    view = add_plugin(cli, requests.DraftPlugin(name, source, this_shell()), options_from(cli, **flags))
    cli.answer(view, f"{name} is {view.state}, with {count_tools(view)}.")


@plugin.command("set")
@click.argument("name")
@shared_flags
@click.option("--unset", metavar="NAME", multiple=True, help="Drop a variable, setting or secret.")
def set_options(cli: Invocation, name: str, **flags: Any) -> None:
    """Change a plugin's settings or grants, and restart it.

    What is not named stays as it is. With no flags, it only restarts the plugin.
    """
    request = requests.SetPlugin(name, this_shell(), options_from(cli, **flags))
    view = require_running(cli.ask_runner(request, PluginView))
    show_plugin(cli, view)
    cli.answer(view, f"{name} is {view.state}, with {count_tools(view)}.")


@plugin.command("list")
def list_plugins(cli: Invocation) -> None:
    """List the plugins, with the state and grants of each."""
    views = cli.ask_runner(requests.ListPlugins(), list[PluginView])
    cli.answer(views, *([] if views else ["There are no plugins yet. Add one with `gatepost plugin add`."]))
    for view in views:
        if view is not views[0]:
            cli.say()
        cli.say(f"{view.name}: {view.state}, {count_tools(view)}", bold=True)
        show_problem(cli, view)
        show_plugin(cli, view)


@plugin.command("review")
@click.argument("name")
def review(cli: Invocation, name: str) -> None:
    """Show how a plugin's tools differ from those that you accepted."""
    view = _inspected(cli, name)
    changed = show_changes(cli, view)
    if _acceptable(view):
        cli.answer(view, f"To serve them as they now are, run `gatepost plugin accept {name}`.")
    else:
        cli.answer(view, f"{'The other' if changed else 'All'} tools of {name} are as you accepted them.")


@plugin.command("accept")
@click.argument("name")
def accept(cli: Invocation, name: str) -> None:
    """Accept a plugin's new, changed and withdrawn tools.

    At a terminal it shows them and asks. In a script, the command itself is the yes.
    """
    cli.yes |= not sys.stdin.isatty()
    view = _inspected(cli, name)
    if not _acceptable(view):
        cli.answer(view, f"{name} has no change to accept.")
        return
    cli.before_question()
    show_changes(cli, view)
    cli.confirm(f"Accept these changes to {name}?")
    view = cli.ask_runner(requests.AcceptPlugin(name, view.offer), PluginView)
    cli.answer(view, f"{name} now has {count_tools(view)}.")


@plugin.command("logs")
@click.argument("name")
def logs(cli: Invocation, name: str) -> None:
    """Show the end of what a plugin has written to standard error, with its secrets masked."""
    lines = cli.ask_runner(requests.PluginLogs(name), str).expandtabs().splitlines()
    cli.answer({"name": name, "lines": lines}, *(lines or [f"{name} has logged nothing since the runner started."]))


@plugin.command("remove")
@click.argument("name")
def remove(cli: Invocation, name: str) -> None:
    """Stop a plugin, and delete its secrets and its own data. Granted folders are left alone."""
    cli.ask_runner(requests.RemovePlugin(name), NoneType)
    cli.answer({"name": name}, f"Removed {name}.")


@plugin.command("import")
@click.argument("file", type=click.Path(path_type=Path))
def import_file(cli: Invocation, file: Path) -> None:
    """Add the servers in the config of Claude Desktop, Claude Code, Cursor, VS Code or Codex."""
    from .plugin_import import import_servers  # Its parsers are slow to import.

    outcomes = import_servers(cli, Path(os.path.expanduser(file)))
    added, skipped, failed = (sum(o.state == state for o in outcomes) for state in ("added", "skipped", "failed"))
    cli.answer(outcomes, f"{added} added, {skipped} skipped, {failed} failed.")
    if failed and not added:
        raise click.exceptions.Exit(1)


def _inspected(cli: Invocation, name: str) -> PluginView:
    view = cli.ask_runner(requests.ShowPlugin(name), PluginView)
    if problem := view.problem:
        raise Refusal(
            problem.code, f"{name} is not running, so its tools are unknown. {problem.message}", problem.remedy
        )
    return view


def _acceptable(view: PluginView) -> bool:
    return any(tool.withheld and tool.withheld.code is Code.CONTRACT_CHANGED for tool in view.tools)
