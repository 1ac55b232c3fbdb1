"""`gatepost status`."""

from typing import TypeVar

from gatepost.protocol.requests.plugins import ListPlugins, PluginView
from gatepost.protocol.requests.status import CONNECTED, ActorView, HubStatus, RunnerStatus, Status

from ..client import Absent, how_to_start
from ..command import command
from ..invocation import Invocation
from ..wire import Daemon
from .plugin_views import needs_review

T = TypeVar("T")


def status_of(cli: Invocation, daemon: Daemon, kind: type[T]) -> T | None:
    try:
        return cli.ask(daemon, Status(), kind, timeout=10)
    except Absent:
        return None


@command()
def status(cli: Invocation) -> None:
    """Show the health of this machine's daemons and plugins."""
    hub, runner = status_of(cli, "hub", HubStatus), status_of(cli, "runner", RunnerStatus)
    cli.answer({"hub": hub, "runner": runner, "plugins": runner.plugins if runner else ()})
    if not (hub or runner):
        cli.say(f"Nothing is running for {cli.home.root} (channel {cli.home.channel}).")
        cli.say(how_to_start(cli.home))
        return
    if hub:
        cli.say(f"Hub      {hub.url}, process {hub.pid}")
    if runner and not cli.json:
        _show_runner(cli, runner)
    cli.say()
    for daemon in (hub, runner):
        if daemon:
            _show_actor(cli, daemon.actors, "", "")


def _show_runner(cli: Invocation, runner: RunnerStatus) -> None:
    cli.say(f"Runner   {runner.device}, generation {runner.generation}, process {runner.pid}")
    cli.say(f"Link     {runner.link} ({runner.hub or 'no hub'})", fg="green" if runner.link == CONNECTED else "red")
    for blocker in runner.blockers:
        cli.say(f"Blocked  {blocker.code}: {blocker.message} {blocker.remedy}", fg="red")
    cli.say(f"Sandbox  {runner.sandbox}")
    cli.say(f"Vault    {runner.vault}")
    for plugin in cli.ask_runner(ListPlugins(), list[PluginView]):
        process = f", process {plugin.pid}" if plugin.pid else ""
        cli.say(f"Plugin   {plugin.name}: {plugin.state}{process}", fg="green" if plugin.state == "ready" else "yellow")
        if problem := plugin.problem:
            for line in f"{problem.code}: {problem.message}\n{problem.remedy}".splitlines():
                cli.say(f"         {line}")
        if review := needs_review(plugin):
            cli.say(f"         {review}", fg="yellow")
    if not runner.plugins:
        cli.say("Plugins  none yet; add one with `gatepost plugin add`")


def _show_actor(cli: Invocation, actor: ActorView, branch: str, trunk: str) -> None:
    notes = [f"mailbox {actor.mailbox}"] * (actor.mailbox is not None)
    notes += [f"restarts {actor.restarts}"] * bool(actor.restarts)
    cli.say(f"{branch + actor.name:<32} {', '.join(notes)}".rstrip())
    for child in actor.children:
        last = child is actor.children[-1]
        _show_actor(cli, child, trunk + ("└ " if last else "├ "), trunk + ("  " if last else "│ "))
