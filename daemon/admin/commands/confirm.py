"""`gatepost confirm`."""

from typing import get_args

import click

from gatepost.protocol.requests.keeping import Confirm, Kind, ListSuspended, Suspended

from ..command import group
from ..invocation import Invocation


@group()
def confirm(cli: Invocation) -> None:
    """Put back in use the devices, tokens and approvers that a restore suspended."""


@confirm.command("list")
def list_suspended(cli: Invocation) -> None:
    """List what is suspended, of every owner."""
    cli.answer(suspended := cli.ask_owner(ListSuspended(), list[Suspended]))
    _show(cli, suspended)


@confirm.command("all")
def confirm_all(cli: Invocation) -> None:
    """Confirm all of one owner's."""
    suspended = [found for found in cli.ask_owner(ListSuspended(), list[Suspended]) if found.owner == cli.owner]
    cli.before_question()
    _show(cli, suspended)
    if suspended:
        cli.confirm("Any that was revoked or rotated after the backup will work again. Confirm them all?")
    _confirm(cli, Confirm())


def _add_command(kind: Kind) -> None:
    @confirm.command(kind, help=f"Confirm one {kind}, which you have not revoked since the backup.")
    @click.argument("name")
    def one(cli: Invocation, name: str) -> None:
        _confirm(cli, Confirm(kind, name))


def _confirm(cli: Invocation, request: Confirm) -> None:
    confirmed = cli.ask_owner(request, list[Suspended])
    cli.answer(confirmed, *(f"Confirmed the {found.kind} {found.name}." for found in confirmed))


def _show(cli: Invocation, suspended: list[Suspended]) -> None:
    rows = ((found.owner, found.kind, found.name, found.device) for found in suspended)
    cli.table(("owner", "kind", "name", "device"), rows, "Nothing is suspended.")


for _kind in get_args(Kind):
    _add_command(_kind)
