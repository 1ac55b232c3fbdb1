"""What a command is handed: its settings, the daemons, and a terminal on which all text is made inert."""

import os
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import click
import msgspec

from gatepost.daemon.home import Home
from gatepost.daemon.settings import Settings, load_settings
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Request, read

from . import client
from .inert import inert, inert_lines
from .wire import Daemon

T = TypeVar("T")


class Invocation:
    """With `--json`, `answer` alone writes to standard output, and `say`, `table` and `fields` write nothing."""

    def __init__(self, json: bool = False, yes: bool = False, owner: str = "me", channel: str | None = None) -> None:
        self.json = json
        self.yes = yes
        self.owner = owner
        self.flags: dict[str, Any] = {"channel": channel}
        """Settings that were given as flags. Add to them before the first use of `home` or `settings`."""
        self._asking = False

    @cached_property
    def _loaded(self) -> tuple[Home, Settings]:
        return load_settings(os.environ, self.flags)

    @property
    def home(self) -> Home:
        return self._loaded[0]

    @property
    def settings(self) -> Settings:
        return self._loaded[1]

    # The daemons

    def ask(self, daemon: Daemon, request: Request, kind: type[T], timeout: float | None = None) -> T:
        return read(kind, client.ask(self.home, daemon, request, self.owner, self.step, timeout))

    def ask_runner(self, request: Request, kind: type[T]) -> T:
        return self.ask("runner", request, kind)

    def ask_owner(self, request: Request, kind: type[T]) -> T:
        """An owner's operation: at this home's hub, or else through its runner, for that device alone."""
        try:
            return self.ask("hub", request, kind)
        except client.Absent:
            pass
        try:
            return self.ask("runner", request, kind)
        except client.Absent:
            raise client.Absent(self.home, "hub or runner") from None

    def step(self, text: str) -> None:
        """Tells a person what is under way."""
        if not self.json:
            self.note(text, dim=True)

    # Output

    def answer(self, document: object, *lines: str) -> None:
        """The command's one JSON document, or else these lines."""
        if self.json:
            print_json(document)
        for line in lines:
            self.say(line)

    def say(self, line: str = "", **style: Any) -> None:
        """One line, styled as `click.style` does it."""
        if self._asking or not self.json:
            click.secho(inert(line), err=self.json, **style)

    def note(self, line: str, **style: Any) -> None:
        """One line on standard error, with `--json` too."""
        click.secho(inert(line), err=True, **style)

    def fields(self, *pairs: tuple[str, object]) -> None:
        """Labelled values, leaving out any that is None."""
        shown = [(label, value) for label, value in pairs if value is not None]
        width = max((len(label) for label, _ in shown), default=0)
        for label, value in shown:
            self.say(f"{label:<{width}}  {value}")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
        """No cell is cut or wrapped, so that an id can be copied and a line found by grep."""
        if self.json and not self._asking:
            return
        from rich.cells import cell_len

        cells = [[inert("" if cell is None else str(cell)) for cell in row] for row in rows]
        if not cells:
            self.say(empty)
            return
        cells.insert(0, [heading.upper() for heading in headings])
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            line = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
            self.say(line.rstrip(), bold=row is cells[0] or None)

    # Input

    def before_question(self) -> None:
        """What is said from here to `confirm` is needed to answer, so with `--json` it goes to standard error."""
        self._asking = not self.yes

    def confirm(self, question: str) -> None:
        """Returns on a yes. With no terminal and no `--yes` it refuses, and never waits."""
        self._asking = False
        if self.yes:
            return
        if not sys.stdin.isatty():
            raise Refusal(Code.CONFIRMATION_NEEDED, f"There is no terminal at which to ask: {question}")
        if not click.confirm(inert(question), err=True):
            raise Refusal(Code.CONFIRMATION_NEEDED, "The answer was no, so nothing was changed.", "Nothing is needed.")

    def secret(self, name: str) -> str:
        """From a hidden prompt, or from the next line of standard input."""
        if sys.stdin.isatty():
            value: str = click.prompt(inert(name), hide_input=True, err=True)
        else:
            value = sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
        if not value:
            raise Refusal(
                Code.INVALID_REQUEST, f"No value was given for {name}.", "Send it as a line of standard input."
            )
        return value


def print_json(document: object, indent: int = 2) -> None:
    """An indent of 0 gives one line."""
    click.echo(inert_lines(msgspec.json.format(to_json(document), indent=indent).decode()).encode())
