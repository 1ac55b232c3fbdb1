"""The flags that `plugin add` and `plugin set` share, and the questions that fill in the rest."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
from msgspec.structs import replace

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.plugins import Options, Question, Shell

from ..command import PAIR, Parsed
from ..durations import parse_duration
from ..inert import inert
from ..invocation import Invocation

F = TypeVar("F", bound=Callable[..., None])


def _timeout(text: str) -> float:
    seconds = float(text) if text.replace(".", "", 1).isdecimal() else parse_duration(text)
    if not 0 < seconds <= 86_400:
        raise Refusal(Code.INVALID_REQUEST, "It must be above zero, and at most a day.", "Write it as 90, 90s or 10m.")
    return seconds


def secret_name(text: str) -> str:
    if "=" in text or ":" in text or not text:
        cause = "It takes only the name, since other processes and the shell's history see a command line."
        raise Refusal(Code.INVALID_REQUEST, cause, "Type the value at the prompt, or send it on standard input.")
    return text


SECRET_NAME = Parsed("name", secret_name)

_FLAGS = [
    click.option("--env", type=PAIR, multiple=True, help="An environment variable."),
    click.option("--secret", type=SECRET_NAME, multiple=True, help="A secret to ask for. With --url, it is a header."),
    click.option("--set", "settings", type=PAIR, multiple=True, help="A setting of a bundle or built-in."),
    click.option("--read", metavar="DIR", multiple=True, help="Let it read this folder or file."),
    click.option("--write", metavar="DIR", multiple=True, help="Let it read and write this folder or file."),
    click.option("--dev", metavar="PATH", multiple=True, help="Let it use this device or socket."),
    click.option("--ungrant", metavar="PATH", multiple=True, help="Take back a grant, or decline a proposed one."),
    click.option("--cwd", metavar="DIR", help="Its working folder. This grants nothing."),
    click.option("--network/--no-network", default=None, help="Whether it may use the network."),
    click.option("--sandbox/--no-sandbox", default=None, help="Whether it runs in the sandbox."),
    click.option("--timeout", type=Parsed("duration", _timeout), help="How long a call may take, such as 90s."),
    click.option("--concurrency", type=click.IntRange(1), metavar="N", help="How many calls it gets at once."),
]


def shared_flags(command: F) -> F:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def options_from(
    cli: Invocation,
    env: Sequence[tuple[str, str]],
    secret: Sequence[str],
    settings: Sequence[tuple[str, str]],
    **plain: Any,
) -> Options:
    grouped = {key: tuple(value for other, value in settings if other == key) for key, _ in settings}
    secrets = {name: cli.secret(name) for name in dict.fromkeys(secret)}
    return Options(env=dict(env), settings=grouped, secrets=secrets, **plain)


def with_answers(cli: Invocation, options: Options, questions: Sequence[Question]) -> Options:
    """Asks, at a terminal, for the settings that no flag gave. With `--yes` it asks only for those that it must."""
    settings, secrets = dict(options.settings), dict(options.secrets)
    for question in questions if sys.stdin.isatty() else ():
        needed = question.required and not question.default
        if question.key in (*settings, *secrets) or (cli.yes and not needed):
            continue
        if question.description:
            cli.note(question.description, dim=True)
        if values := _ask(question, needed):
            if question.sensitive:
                secrets[question.key] = values[0]
            else:
                settings[question.key] = values
    return replace(options, settings=settings, secrets=secrets)


def _ask(question: Question, needed: bool) -> tuple[str, ...]:
    label = question.title + (f" ({', '.join(question.choices)})" if question.choices else "")
    if question.default and not question.sensitive:
        label += f" [{', '.join(question.default)}]"
    values: list[str] = []
    while value := click.prompt(
        inert("Another, or nothing to go on" if values else label),
        default=None if needed and not values else "",
        show_default=False,
        hide_input=question.sensitive,
        err=True,
    ):
        values.append(value if question.sensitive else value.strip())  # A folder dragged in ends with a space.
        if not question.multiple or question.sensitive:
            break
    return tuple(values)


def this_shell() -> Shell:
    return Shell(os.getcwd(), os.environ.get("PATH", os.defpath))
