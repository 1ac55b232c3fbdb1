"""Commands that keep the CLI's conventions.

    @group()
    def device(cli: Invocation) -> None: ...

    @device.command("revoke")
    @click.argument("name", type=NAME)
    def revoke(cli: Invocation, name: str) -> None:
        revoked = cli.ask_owner(RevokeDevice(name), DeviceView)
        cli.answer(revoked, f"Revoked {name}.")

Each takes `--json`, `--channel`, `--owner` and `--yes`, and gets an `Invocation` before its own parameters. To fail,
raise a `Refusal` (exit 1) or a `click.UsageError` (exit 2).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.names import check_name

from .durations import parse_duration
from .invocation import Invocation

_COMMON = "gatepost.common"


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """A parameter that a function reads. Its refusal is misuse."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except Refusal as refusal:
            self.fail(f"{refusal.message} {refusal.remedy}", param, ctx)


def _split_pair(text: str) -> tuple[str, str]:
    name, found, value = text.partition("=")
    if not (name and found):
        raise Refusal(Code.INVALID_REQUEST, "It has no name, or no equals sign.", "Write it as NAME=VALUE.")
    return name, value


NAME = Parsed("name", check_name)
DURATION = Parsed("duration", parse_duration)
PAIR = Parsed("name=value", _split_pair)


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    if value:
        ctx.meta.setdefault(_COMMON, {})[param.name] = value


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        option = partial(click.Option, expose_value=False, callback=_remember)
        self.params += [
            option(["--json"], is_flag=True, help="Print one JSON document."),
            option(["--yes", "-y"], is_flag=True, help="Answer yes to any question."),
            option(["--owner"], type=NAME, help="Whom to act for, on a hub's host.  [default: me]"),
            option(["--channel"], metavar="NAME", help="dev, beta, rc or stable.  [default: stable]"),
        ]
        if run := self.callback:
            self.callback = lambda **own: run(Invocation(**click.get_current_context().meta.get(_COMMON, {})), **own)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """An empty value is most often an unset variable, and as a path it would name the working folder."""
        given = self.make_parser(ctx).parse_args(list(args))[0]
        for param in self.params:
            value = given.get(param.name or "")
            if isinstance(param, click.Option) and "" in (value if isinstance(value, list) else [value]):
                raise click.BadParameter("It is empty.", ctx, param)
        return super().parse_args(ctx, args)


class Group(Command, click.Group):
    command_class = Command
    group_class = type


def command(name: str | None = None, **options: Any) -> Callable[[Callable[..., None]], Command]:
    return click.command(name, cls=Command, **options)


def group(name: str | None = None, **options: Any) -> Callable[[Callable[..., None]], Group]:
    return click.command(name, cls=Group, **options)
