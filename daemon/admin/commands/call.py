"""`gatepost call`."""

import os
import sys

import click

from gatepost.protocol.codec import Json, parse_json, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.status import HubStatus, RunnerStatus

from ..command import command
from ..invocation import Invocation
from .status import status_of


@command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--key", help="An idempotency key: the same key gives the same call.")
def call(cli: Invocation, tool: str, arguments: str, key: str | None) -> None:
    """Call a tool over MCP, as an agent does.

    The token is in GATEPOST_TOKEN. The hub is GATEPOST_URL, or else this machine's. JSON is an object of arguments,
    or `-` for standard input. A result that is an error gives exit status 1.
    """
    import trio

    from ..agent import call_tool

    text = sys.stdin.buffer.read().decode("utf-8-sig") if arguments == "-" else arguments
    try:
        values = parse_json(text.encode(), cli.settings.max_json_depth)
    except Refusal as refusal:
        raise click.BadParameter(refusal.message, param_hint="JSON") from None
    if not isinstance(values, dict):
        raise click.BadParameter("""It must be an object, such as '{"path": "notes.txt"}'.""", param_hint="JSON")
    if not (token := os.environ.get("GATEPOST_TOKEN", "").strip()):
        raise Refusal(
            Code.UNAUTHORIZED, "GATEPOST_TOKEN is not set.", "Make a token with `gatepost token create NAME`."
        )

    result = trio.run(call_tool, _hub(cli), token, tool, values, key, cli.step)
    cli.answer(result)
    if not cli.json:
        _show(cli, result)
    if result.get("isError"):
        click.get_current_context().exit(1)


def _hub(cli: Invocation) -> str:
    if url := os.environ.get("GATEPOST_URL", "").strip():
        return url
    if hub := status_of(cli, "hub", HubStatus):
        return hub.url
    if (runner := status_of(cli, "runner", RunnerStatus)) and runner.hub:
        return runner.hub
    raise Refusal(Code.NOT_RUNNING, "GATEPOST_URL is not set, and no daemon runs here.", "Set it to the hub's URL.")


def _show(cli: Invocation, result: Json) -> None:
    content = result.get("content") or [{"type": "text", "text": to_json(result.get("structuredContent")).decode()}]
    for part in content:
        text = part.get("text") if part.get("type") == "text" else f"⟦{part.get('type')}: see it with --json⟧"
        for line in str(text).replace("\r\n", "\n").removesuffix("\n").split("\n"):
            cli.say(line.expandtabs())
    if meta := result.get("_meta", {}).get("gatepost"):
        cli.note(" ".join(f"{name}={meta[name]}" for name in ("call", "state", "code") if meta.get(name)), dim=True)
