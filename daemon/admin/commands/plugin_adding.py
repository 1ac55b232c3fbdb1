"""The steps of adding one plugin: fetch it, show it and ask, try it, show its tools and ask, and keep it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import NoneType

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Request, read
from gatepost.protocol.requests.plugins import (
    DraftPlugin,
    DraftView,
    DropDraft,
    FromBuiltin,
    FromBundle,
    KeepDraft,
    Options,
    PluginView,
    ShowDraft,
    Transfer,
    TryDraft,
)

from .. import client
from ..invocation import Invocation
from .plugin_options import with_answers
from .plugin_views import require_running, show_hidden_paths, show_plugin, show_tools


def require_consent(cli: Invocation) -> None:
    """Where nobody could say yes, nothing is downloaded or started."""
    if not (cli.yes or sys.stdin.isatty()):
        raise Refusal(Code.CONFIRMATION_NEEDED, "Adding a plugin needs a yes, and there is no terminal to ask at.")


def add_plugin(
    cli: Invocation, request: DraftPlugin, options: Options, keep: Callable[[str], Request] = KeepDraft
) -> PluginView:
    draft = _fetch(cli, request)
    try:
        options = with_answers(cli, options, draft.questions)
        # Its trial can do all that its grants allow, and those may be a guess, or a config's or a bundle's choice.
        if shown := not (cli.yes or isinstance(request.source, FromBuiltin)):
            cli.before_question()
            show_plugin(cli, cli.ask_runner(ShowDraft(draft.draft, options), PluginView))
            cli.confirm(f"Start {request.name} like this, to list its tools?")
        cli.step(f"Starting {request.name} to list its tools.")
        view = cli.ask_runner(TryDraft(draft.draft, options), PluginView)
        cli.before_question()
        if not shown:
            show_plugin(cli, view)
        cli.say()
        show_tools(cli, view.tools)
        cli.say()
        show_hidden_paths(cli, view, options.env | {name: options.secrets[name] for name in options.unmasked})
        cli.confirm(f"{'Upgrade' if draft.upgrade else 'Add'} {request.name}, with these grants and tools?")
    except BaseException:
        with suppress(Refusal):
            cli.ask_runner(DropDraft(draft.draft), NoneType)
        raise
    return require_running(cli.ask_runner(keep(draft.draft), PluginView))


def _fetch(cli: Invocation, request: DraftPlugin) -> DraftView:
    if not isinstance(request.source, FromBundle):
        return cli.ask_runner(request, DraftView)
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    columns = "Fetching", BarColumn(), DownloadColumn(), TransferSpeedColumn()
    quiet = cli.json or not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), disable=quiet, transient=True) as bar:
        task = bar.add_task("", total=None)

        def advance(step: str) -> None:
            transfer = read(Transfer, step.encode())
            bar.update(task, completed=transfer.done, total=transfer.total)

        return read(DraftView, client.ask(cli.home, "runner", request, cli.owner, advance))
