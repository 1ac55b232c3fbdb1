"""`gatepost action run`."""

import time

import click

from gatepost.protocol.requests.user_actions import RunAction, UserAction

from .command import NAME, command
from .durations import format_duration
from .invocation import Invocation


@command("run")
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--session", metavar="ID", help="Keep it to one session, and wake that session's work with it.")
@click.option("--token", type=NAME, help="Keep it to one token.")
@click.option("--device", type=NAME, help="Which device's tool, if you have several.")
def run_action(
    cli: Invocation, tool: str, arguments: str, session: str | None, token: str | None, device: str | None
) -> None:
    """Let an agent call a user-only tool once, with exactly these arguments."""
    action = cli.ask_owner(RunAction(tool, arguments, device, token, session), UserAction)
    within = format_duration(action.expires_at.timestamp() - time.time())
    cli.answer(action, f"Made the action {action.id}. An agent can spend it on {action.tool} once, within {within}.")
