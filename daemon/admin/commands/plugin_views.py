"""Plugins, as their owner sees them at the terminal."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.plugins import PluginView, ToolView

from ..invocation import Invocation

_LONGEST_SUMMARY = 80
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show_plugin(cli: Invocation, view: PluginView) -> None:
    contained = view.sandboxed or view.source == "url"
    cli.fields(
        (view.source, view.origin + (f" {view.version}" if view.verified else "")),
        ("code", "verified" if view.verified else "unverified: only its tools' contracts are pinned"),
        ("sandbox", None if contained else "none: it can do all that you can"),
        ("network", ("yes" if view.network else "no") if view.sandboxed else None),
        *(
            (kind, path)
            for kind in ("read", "write", "dev", "runtime")
            if view.sandboxed
            for path in getattr(view, kind)
        ),
        ("folder", view.cwd),
        *(("setting", f"{key}={value}") for key, values in view.settings.items() for value in values),
        ("variables", ", ".join(view.env) or None),
        ("secrets", ", ".join(view.secrets) or None),
        ("timeout", view.timeout and f"{view.timeout:g} s"),
        ("at once", view.concurrency),
    )


def show_hidden_paths(cli: Invocation, view: PluginView, variables: Mapping[str, str]) -> None:
    """Only arguments bring grants. A server that cannot see the file in its variable may just start with no data."""
    from gatepost.daemon.runner.sandbox.places import SYSTEM, within  # Slow to import, and `status` has no use for it.

    visible = [*SYSTEM, *map(Path, (*view.read, *view.write, *view.dev, *view.runtime))]
    for name, value in variables.items() if view.sandboxed else ():
        path = Path(value)
        on_disk = os.path.exists(path) or (len(path.parts) > 2 and os.path.isdir(path.parent))
        if path.is_absolute() and path.name and on_disk and not within(path, visible):
            grant = f"`gatepost plugin set {view.name} --read PATH` or `--write PATH`"
            cli.note(f"{name} names a path that the sandbox hides. To grant it, run {grant}.", fg="yellow")


def show_tools(cli: Invocation, tools: Sequence[ToolView]) -> None:
    cli.table(("tool", "kind", "description"), map(_row, tools), "It offers no tools.")


def show_changes(cli: Invocation, view: PluginView) -> bool:
    """Says whether there were any."""
    for tool in view.tools:
        if tool.withheld:
            cli.say(f"{tool.name} ({_kind(tool)}) is withheld. {tool.withheld.message}", bold=True)
            for line in tool.diff:
                cli.say(f"  {line}", fg=_COLOURS.get(line[:1]))
    return any(tool.withheld for tool in view.tools)


def show_problem(cli: Invocation, view: PluginView) -> None:
    if view.problem:
        for line in [*view.problem.message.splitlines(), view.problem.remedy]:
            cli.say(line, fg="red")


def count_tools(view: PluginView) -> str:
    withheld = sum(tool.withheld is not None for tool in view.tools)
    served = len(view.tools) - withheld
    return f"{served} tool{'' if served == 1 else 's'}" + (f", and {withheld} withheld" if withheld else "")


def needs_review(view: PluginView) -> str | None:
    if withheld := sum(tool.withheld is not None for tool in view.tools):
        return f"{withheld} of its tools withheld: see `gatepost plugin review {view.name}`"
    return None


def require_running(view: PluginView) -> PluginView:
    """For after a change, which stands even if the plugin cannot start with it."""
    if problem := view.problem:
        cause = f"The change is saved, but {view.name} does not start. {problem.message}"
        raise Refusal(problem.code, cause, problem.remedy)
    return view


def _row(tool: ToolView) -> tuple[str, str, str]:
    if tool.withheld:
        return tool.name, "withheld", tool.withheld.message
    summary = " ".join(tool.description.split())
    cut = len(summary) > _LONGEST_SUMMARY
    return tool.name, _kind(tool), f"{summary[: _LONGEST_SUMMARY - 1]}…" if cut else summary


def _kind(tool: ToolView) -> str:
    return "write" if tool.write else "read"
