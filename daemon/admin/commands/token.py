"""`gatepost token`."""

import secrets
import time
from typing import Any

import click
import msgspec

from gatepost.capabilities import tokens
from gatepost.protocol.codec import parse_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.permissions import ListTools, ToolView
from gatepost.protocol.requests.tokens import CreateToken, IssuedToken, ListTokens, RevokeToken, RotateToken, TokenView

from ..command import DURATION, NAME, PAIR, Parsed, group
from ..invocation import Invocation
from ..views import client_config, clock, from_now, show_token

_tools = click.option("--tool", "tools", metavar="GLOB", multiple=True, help="Only tools that match one of these.")
_expires = click.option("--expires", "seconds", type=DURATION, help="End it after this long, such as 1h or 30d.")


@group()
def token(cli: Invocation) -> None:
    """Make, narrow and revoke the tokens that agents hold."""


@token.command()
@click.argument("name", type=NAME)
@click.option("--device", metavar="NAME", help="The one device that it reaches. Needed if you have several.")
@_tools
@_expires
def create(cli: Invocation, name: str, device: str | None, tools: tuple[str, ...], seconds: float | None) -> None:
    """Make a token, and print config for a client."""
    issued = cli.ask_owner(CreateToken(name, device, tools or ("*",), seconds), IssuedToken)
    _show(cli, issued, f"Made {name}, for {', '.join(issued.tools) if tools else 'every tool'} on {issued.device}.")
    if tools and not cli.json:
        offered = cli.ask_owner(ListTools(issued.device), list[ToolView])
        for glob in tools:
            if not any(tokens.matches(tool.name, (glob,)) for tool in offered):
                cli.note(f"No tool matches {glob} yet. Tools are named PLUGIN__TOOL.", fg="yellow")


@token.command()
@click.argument("name")
def rotate(cli: Invocation, name: str) -> None:
    """Replace a token, keeping its routes and sessions."""
    _show(cli, cli.ask_owner(RotateToken(name), IssuedToken), f"Rotated {name}. The old token no longer works.")


def _show(cli: Invocation, issued: IssuedToken, news: str) -> None:
    document = msgspec.structs.asdict(issued) | {"config": client_config(issued.token, issued.mcp_url)}
    cli.answer(document, f"{news} This is the only time that it is shown.", "")
    show_token(cli, issued.token, issued.mcp_url)


@token.command("list")
def list_tokens(cli: Invocation) -> None:
    """List the tokens that are not revoked."""
    found = cli.ask_owner(ListTokens(), list[TokenView])
    cli.answer(found)
    cli.table(
        ("name", "device", "tools", "made", "expires"),
        (
            (t.name, t.device, " ".join(t.tools), clock(t.created_at), "suspended" if t.suspended else _expiry(t))
            for t in found
        ),
        "There are no tokens. Make one with `gatepost token create NAME`.",
    )


def _expiry(token: TokenView) -> str:
    return from_now(token.expires_at) or "never"


@token.command()
@click.argument("name")
def revoke(cli: Invocation, name: str) -> None:
    """End a token, and every token that was narrowed from it."""
    cli.answer(cli.ask_owner(RevokeToken(name), TokenView), f"Revoked {name}, and all that was narrowed from it.")


def _value(text: str) -> Any:
    try:
        return parse_json(text.encode())
    except Refusal:
        return text


def _range(text: str) -> tokens.Range:
    name, _, span = text.partition("=")
    bounds = [_value(bound) if bound else None for bound in span.split("..")]
    numbers = [bound for bound in bounds if bound is not None]
    if not (name and len(bounds) == 2 and numbers and all(type(number) in (int, float) for number in numbers)):
        raise Refusal(Code.INVALID_REQUEST, f"{text!r} is not a range.", "Write it like n=1..10, n=1.. or n=..10.")
    if numbers != sorted(numbers):
        raise Refusal(Code.INVALID_REQUEST, f"{text!r} holds no number.", "Put the lower bound first.")
    return tokens.Range(name, *bounds)


@token.command()
@click.argument("parent", metavar="TOKEN")
@_tools
@click.option("--arg", "equal", type=PAIR, multiple=True, help="The argument has this value, or one of several.")
@click.option("--range", "ranges", type=Parsed("name=low..high", _range), multiple=True, help="It is such a number.")
@click.option("--under", type=PAIR, metavar="NAME=DIR", multiple=True, help="It is a path under this folder.")
@_expires
def narrow(
    cli: Invocation,
    parent: str,
    tools: tuple[str, ...],
    equal: tuple[tuple[str, str], ...],
    ranges: tuple[tokens.Range, ...],
    under: tuple[tuple[str, str], ...],
    seconds: float | None,
) -> None:
    """Make a weaker token from a token. This needs no daemon.

    TOKEN may be `-`, for standard input. A VALUE is JSON if it reads as JSON, and otherwise text: `n=5` is a number,
    and `n='"5"'` a string.
    """
    caveats: list[tokens.Caveat] = [tokens.Tools(tools)] if tools else []
    for name in dict(equal):
        caveats.append(tokens.OneOf.of(name, *(_value(value) for argument, value in equal if argument == name)))
    if any(not folder or folder.startswith("~") for _, folder in under):
        raise click.BadParameter("Write the folder out, as it is named on the device.", param_hint="'--under'")
    caveats += [*ranges, *(tokens.Under(name, folder) for name, folder in under)]
    if seconds:
        caveats.append(tokens.Expires(time.time() + seconds))
    if not caveats:
        raise click.UsageError("Give at least one of --tool, --arg, --range, --under and --expires.")
    held = cli.secret("Token") if parent == "-" else parent
    narrowed = tokens.narrow(held.strip(), tuple(caveats), secrets.token_bytes(32))
    cli.answer({"token": narrowed}, narrowed)
