"""`gatepost approver`."""

import click

from gatepost.protocol.requests.tokens import (
    ApproverView,
    CreateApprover,
    IssuedApprover,
    ListApprovers,
    RevokeApprover,
)

from ..command import NAME, group
from ..invocation import Invocation
from ..views import clock


@group()
def approver(cli: Invocation) -> None:
    """Let a colleague or a program decide approvals."""


@approver.command()
@click.argument("name", type=NAME)
@click.option("--token", metavar="NAME", help="It decides only this agent token's calls.")
def create(cli: Invocation, name: str, token: str | None) -> None:
    """Make an approver's token."""
    issued = cli.ask_owner(CreateApprover(name, token), IssuedApprover)
    cli.answer(issued, f"Made the approver {name}. This is the only time that it is shown. Keep it from agents.", "")
    cli.fields(("URL", issued.url), ("Token", issued.token))


@approver.command("list")
def list_approvers(cli: Invocation) -> None:
    """List the approvers."""
    found = cli.ask_owner(ListApprovers(), list[ApproverView])
    cli.answer(found)
    cli.table(
        ("name", "device", "agent", "made"),
        (
            (
                one.name + " (suspended)" * one.suspended,
                one.device or "(any)",
                one.agent or "(any)",
                clock(one.created_at),
            )
            for one in found
        ),
        "There are no approvers. Make one with `gatepost approver create NAME`.",
    )


@approver.command()
@click.argument("name")
def revoke(cli: Invocation, name: str) -> None:
    """End an approver's token."""
    cli.answer(cli.ask_owner(RevokeApprover(name), ApproverView), f"Revoked the approver {name}.")
