"""Takes the servers in a client's config, each on its own."""

import os
import sys
from pathlib import Path
from typing import Literal

import click

from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.plugins import (
    DraftPlugin,
    FromCommand,
    FromUrl,
    ListPlugins,
    Options,
    PluginView,
    Shell,
)

from ..client_configs import Entry, Skipped, read_servers
from ..inert import inert
from ..invocation import Invocation
from .plugin_adding import add_plugin, require_consent
from .plugin_options import this_shell
from .plugin_views import count_tools


class Outcome(Message, frozen=True):
    title: str
    """The entry's key in the file."""
    name: str | None
    state: Literal["added", "skipped", "failed"]
    code: Code | None
    message: str
    notes: tuple[str, ...] = ()


def import_servers(cli: Invocation, file: Path) -> list[Outcome]:
    items = read_servers(file, os.environ)
    require_consent(cli)
    present = {view.name for view in cli.ask_runner(ListPlugins(), list[PluginView])}
    outcomes = []
    for item in items:
        cli.say(item.title + (f" (in {item.project})" if item.project else ""), bold=True)
        if isinstance(item, Skipped):
            outcome = Outcome(item.title, None, "skipped", None, item.reason)
        elif item.name in present:  # So that importing again adds only what is new.
            outcome = Outcome(item.title, item.name, "skipped", Code.CONFLICT, "A plugin already has this name.")
        else:
            outcome = _import(cli, item)
        for line in (*f"{outcome.state.capitalize()}: {outcome.message}".splitlines(), *outcome.notes, ""):
            cli.say(line)
        outcomes.append(outcome)
    return outcomes


def _import(cli: Invocation, entry: Entry) -> Outcome:
    try:
        entry = _answered(entry)
        for note in () if cli.yes else entry.notes:
            cli.note(note)
        values = entry.env | entry.headers
        options = Options(secrets=values, unmasked=tuple(name for name in values if name not in entry.secret))
        source = FromUrl(entry.url) if entry.url else FromCommand(entry.command)
        here = this_shell()
        shell = Shell(entry.cwd or here.cwd, entry.env.get("PATH", here.path))
        view = add_plugin(cli, DraftPlugin(entry.name, source, shell), options)
    except Refusal as refusal:
        if refusal.code is Code.CONFIRMATION_NEEDED:
            return Outcome(entry.title, entry.name, "skipped", refusal.code, refusal.message)
        return Outcome(entry.title, entry.name, "failed", refusal.code, refusal.message, (refusal.remedy,))
    originals = [f"{name} is in the vault, and still in the clear in {at}." for name, at in entry.originals.items()]
    message = f"{view.name}, with {count_tools(view)}."
    return Outcome(entry.title, entry.name, "added", None, message, (*entry.notes, *originals))


def _answered(entry: Entry) -> Entry:
    answers = {}
    for question in entry.questions:
        if sys.stdin.isatty():
            answers[question.id] = click.prompt(
                inert(question.prompt), question.default, question.hidden, show_default=False, err=True
            )
        elif question.default is not None:
            answers[question.id] = question.default
        else:
            remedy = "Import it at a terminal, or put the value in the environment or the file."
            raise Refusal(Code.SETTING_INVALID, f"It needs a value for ${{{question.id}}}.", remedy)
    return entry.answered(answers)
