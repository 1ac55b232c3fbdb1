"""`gatepost calls`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from gatepost.protocol.codec import to_json
from gatepost.protocol.requests.history import (
    LARGEST_PAGE,
    CallDetail,
    CallRecord,
    CallView,
    ExportCalls,
    ListCalls,
    ShowCall,
)
from gatepost.protocol.states import State

from ..command import DURATION, group
from ..inert import inert
from ..invocation import Invocation
from ..views import show_call, show_calls

V = TypeVar("V", bound=CallView)

_STATES = click.Choice([state.value for state in State])
_FILTERS = (
    click.option("--state", "states", type=_STATES, metavar="S", multiple=True, help=", ".join(State) + "."),
    click.option("--tool", metavar="GLOB", help="Only tools that match."),
    click.option("--device", metavar="NAME", help="Only on this device."),
    click.option("--token", "agent", metavar="NAME", help="Only by this agent."),
    click.option("--since", "within", type=DURATION, help="Only this recent, such as 2h."),
    click.option("--before", metavar="ID", help="Only older than this call."),
)


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def _pages(cli: Invocation, request: ListCalls, kind: type[V]) -> Iterator[V]:
    while True:
        page = cli.ask_owner(request, list[kind])  # type: ignore[valid-type]
        yield from page
        if len(page) < request.limit:
            return
        request = msgspec.structs.replace(request, before=page[-1].id)  # type: ignore[attr-defined]


@group(invoke_without_command=True)
@_filters
@click.option("--limit", type=click.IntRange(1), metavar="N", default=50, show_default=True, help="At most this many.")
def calls(cli: Invocation, limit: int, **filters: Any) -> None:
    """List calls, newest first."""
    if subcommand := click.get_current_context().invoked_subcommand:
        if any(filters.values()):
            raise click.UsageError(f"A filter cannot come before `{subcommand}`.")
        return
    request = ListCalls(**filters, limit=min(limit + 1, LARGEST_PAGE))
    found = list(islice(_pages(cli, request, CallView), limit + 1))
    cli.answer(found[:limit])
    show_calls(cli, found[:limit], "No call matches." if any(filters.values()) else "There are no calls yet.")
    if len(found) > limit and not cli.json:
        cli.note(f"There are more: add --before {found[limit - 1].id}, or a higher --limit.", dim=True)


@calls.command()
@click.argument("call", metavar="ID")
@click.option("--full", is_flag=True, help="Leave out no part of long arguments or results.")
def show(cli: Invocation, call: str, full: bool) -> None:
    """Show a call's timeline and signed receipt."""
    detail = cli.ask_owner(ShowCall(call), CallDetail)
    cli.answer(detail)
    if not cli.json:
        show_call(cli, detail, full)


@calls.command()
@_filters
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to standard output.")
def export(cli: Invocation, out: Path | None, **filters: Any) -> None:
    """Write calls and their receipts as JSON, for `receipts verify`.

    It holds no arguments or results.
    """
    with tempfile.TemporaryFile() as draft:  # A failure half way leaves no output, and an earlier export intact.
        count = 0
        draft.write(b"[")
        for count, record in enumerate(_pages(cli, ExportCalls(**filters, limit=250), CallRecord), 1):
            draft.write((b"\n" if count == 1 else b",\n") + inert(to_json(record).decode()).encode())
        draft.write(b"\n]\n")
        draft.seek(0)
        with click.open_file(out or "-", "wb") as file:
            shutil.copyfileobj(draft, file)
    if out:
        cli.answer({"file": str(out), "calls": count}, f"Wrote {count:,} call{'s' * (count != 1)} to {out}.")
