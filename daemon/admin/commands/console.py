"""`gatepost console`."""

import click

from gatepost.protocol.requests.console import EndSignIn, ListSignIns, MakeSignInLink, SignInLink, SignInView

from ..command import NAME, group
from ..durations import format_duration
from ..invocation import Invocation
from ..views import clock

_HALVES = {(0, 0): " ", (1, 0): "▀", (0, 1): "▄", (1, 1): "█"}


@group(invoke_without_command=True)
@click.option("--approver", type=NAME, help="The link opens only this approver's approvals.")
def console(cli: Invocation, approver: str | None) -> None:
    """Make a one-use link that signs a browser in to the console."""
    if click.get_current_context().invoked_subcommand is None:
        link = cli.ask_owner(MakeSignInLink(approver), SignInLink)
        cli.answer(link)
        show_link(cli, link)


@console.command("list")
def list_sign_ins(cli: Invocation) -> None:
    """List the browsers that are signed in, and the links not yet used."""
    found = cli.ask_owner(ListSignIns(), list[SignInView])
    cli.answer(found)
    cli.table(
        ("id", "browser", "device", "approver", "made", "expires"),
        (
            (
                one.id,
                one.browser or "(unused link)",
                one.device or "(any)",
                one.approver,
                clock(one.created_at),
                clock(one.expires_at),
            )
            for one in found
        ),
        "No browser is signed in. Make a link with `gatepost console`.",
    )


@console.command()
@click.argument("sign_in", metavar="ID")
def end(cli: Invocation, sign_in: str) -> None:
    """End a sign-in, or a link that has not been used."""
    cli.answer(cli.ask_owner(EndSignIn(sign_in), SignInView), f"Ended the sign-in {sign_in}.")


def show_link(cli: Invocation, link: SignInLink) -> None:
    import segno  # Most of a quick command's time is imports.

    rows = [*segno.make_qr(link.url, error="l").matrix_iter(border=2)]
    for upper, lower in zip(rows[::2], [*rows[1::2], rows[0]], strict=True):
        cli.say("".join(_HALVES[pair] for pair in zip(upper, lower, strict=True)), fg=16, bg=231)  # Black on white.
    scope = f" for the approver {link.approver}" if link.approver else f" for {link.device}" if link.device else ""
    cli.say(f"Open the console{scope} with this link. It works once, within {format_duration(link.expires_in)}.")
    cli.say(f"  {link.url}", bold=True)
