"""How calls, intents and tokens are printed for a person."""

import shlex
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from gatepost.protocol.calls import Intent
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.requests.decisions import Proposal
from gatepost.protocol.requests.history import CallDetail, CallView, Fact

from .durations import format_duration
from .inert import excerpt
from .invocation import Invocation

_DEEPEST = 300  # Past any depth that a hub admits.


def clock(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


def from_now(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    seconds = (moment - datetime.now(UTC)).total_seconds()
    return f"in {format_duration(seconds)}" if seconds > 0 else f"{format_duration(-seconds)} ago"


def outcome(call: CallView | Fact) -> str:
    return f"{call.state} ({call.code})" if call.code and call.code.value != call.state.value else call.state


def show_calls(cli: Invocation, calls: Iterable[CallView], empty: str) -> None:
    cli.table(
        ("id", "time", "agent", "device", "tool", "state"),
        (
            (call.id, clock(call.created_at), call.agent or "(hub)", call.device, call.tool, outcome(call))
            for call in calls
        ),
        empty,
    )


def show_json(cli: Invocation, label: str, data: msgspec.Raw, full: bool) -> int:
    """Prints a value unless it is null, and returns how many of its characters were left out."""
    if (value := parse_json(bytes(data), _DEEPEST)) is None:
        return 0
    lines, hidden = excerpt(value, full)
    cli.say(label, bold=True)
    for line in lines:
        cli.say(f"  {line}")
    return hidden


def show_call(cli: Invocation, call: CallDetail, full: bool = False) -> None:
    cli.fields(
        ("Call", call.id),
        ("Tool", f"{call.tool}, a {'write' if call.write else 'read'}"),
        ("Device", f"{call.device}, generation {call.generation}"),
        ("Agent", call.agent or "the hub itself"),
        ("State", outcome(call)),
        ("Cause", call.message),
    )
    if show_json(cli, "Arguments", call.arguments, full) + show_json(cli, "Result", call.result, full):
        cli.say(f"See the rest with `gatepost calls show {call.id} --full`.", fg="yellow")
    cli.say()
    admitted = (clock(call.created_at), "admitted", "", "hub", call.agent, None)
    facts = ((clock(f.at), f.event, outcome(f), f.evidence, f.author, f.note) for f in call.timeline)
    cli.table(("time", "event", "state", "evidence", "by", "note"), (admitted, *facts))
    for fact in call.timeline:
        if fact.receipt:
            cli.say()
            cli.say("Receipt", bold=True)
            cli.say(f"  {fact.receipt.payload}")
            cli.fields(("  Signature", fact.receipt.signature), ("  Device key", call.public_key))


def show_proposal(cli: Invocation, proposal: Proposal, full: bool) -> int:
    """Returns how many characters were left out. The arguments come first, so that they cannot scroll the rest away."""
    intent = proposal.intent
    hidden = show_json(cli, "Arguments", proposal.arguments, full)
    hidden += show_json(cli, "The agent's answers to the tool's questions", proposal.answers, full)
    tool = intent.authority.tool
    cli.fields(
        ("Run", f"{tool.tool}, of the plugin {tool.plugin} (version {tool.version})"),
        ("On", f"{proposal.device}, generation {intent.authority.generation}"),
        ("Reach", reach(intent)),
        *(("Confined", f"{path.argument} must be under {path.folder}") for path in intent.paths),
        ("For", f"{proposal.agent}{', by a narrowed token' if proposal.narrowed else ''}"),
        ("Marker", intent.marker and f"{intent.marker} is added to what it sends"),
        ("Asked", f"{from_now(proposal.created_at)}; lapses {from_now(proposal.lapses_at)}"),
        ("Intent", proposal.digest),
    )
    if intent.repeat_of:
        cli.say(f"This is a repeat: the same write was asked for in call {intent.repeat_of}.", fg="yellow")
    if hidden:
        cli.say(f"{hidden:,} characters are not shown. Add --full to see them all.", fg="yellow")
    return hidden


def reach(intent: Intent) -> str:
    grants = intent.reach
    if not grants.sandboxed:
        return "external, and not sandboxed"
    counts = (("paths to read", grants.read), ("paths to write", grants.write), ("devices", grants.devices))
    parts = ["network" if grants.network else "no network", *(f"{what}: {count}" for what, count in counts if count)]
    return f"{'local' if grants.local else 'external'}; {'; '.join(parts)}"


def client_config(token: str, mcp_url: str) -> dict[str, object]:
    server = {"type": "http", "url": mcp_url, "headers": {"Authorization": f"Bearer {token}"}}
    return {"mcpServers": {"gatepost": server}}


def show_token(cli: Invocation, token: str, mcp_url: str) -> None:
    cli.fields(("MCP URL", mcp_url), ("Token", token))
    cli.say()
    cli.say("For Claude Code:", bold=True)
    cli.say(f"  claude mcp add --transport http gatepost {shlex.quote(mcp_url)} -H 'Authorization: Bearer {token}'")
    cli.say("For a client's JSON config:", bold=True)
    for line in msgspec.json.format(to_json(client_config(token, mcp_url))).decode().split("\n"):
        cli.say(f"  {line}")
