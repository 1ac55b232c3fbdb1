"""Finds which era of MCP a provider speaks, and opens the conversation.

The probe is `server/discover`. A legacy server refuses it or ignores it, and silence looks just like a slow start. So
after a short wait `initialize` goes out too, and the probe's answer is still heard. The era that was found is kept,
and the next handshake starts with it.
"""

from contextlib import suppress

import msgspec
import trio

from gatepost.daemon.actors.mailbox import Promise
from gatepost.daemon.actors.supervisor import Backoff
from gatepost.protocol import mcp
from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code, Refusal

from .peer import Answer, Unsent
from .records import Record
from .session import Session, envelope

_SILENCE = {None: 1.0, "modern": 10.0}


class _Greeting(msgspec.Struct, rename="camel"):
    """The result of either method."""

    capabilities: Json = {}
    supported_versions: list[str] = []
    protocol_version: str = ""
    server_info: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


async def shake_hands(session: Session, nursery: trio.Nursery) -> None:
    """Raises `handshake_failed`, or `Unsent` if the provider has gone."""
    probe: Promise[_Greeting | None] = Promise()
    if session.record.era != "legacy":
        nursery.start_soon(_probe_into, session, probe)
        with trio.move_on_after(_SILENCE[session.record.era]):
            if greeting := await probe.wait():
                return _begin_modern(session, greeting, nursery)
    hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": {}, "clientInfo": mcp.IMPLEMENTATION}
    answer = await session.peer.request("initialize", hello)
    if not answer.result:
        if greeting := await _probe(session):
            return _begin_modern(session, greeting, nursery)
        raise _failed(session, answer)
    greeting = session.read(answer.result, _Greeting, Code.HANDSHAKE_FAILED)
    if not (greeting.protocol_version.isascii() and greeting.protocol_version.replace("-", "").isdigit()):
        raise Refusal(Code.HANDSHAKE_FAILED, "Its answer to `initialize` names no protocol version.")
    session.peer.version = greeting.protocol_version
    session.era = "modern" if probe.answered and await probe.wait() else "legacy"  # It speaks both, and was only slow.
    await session.peer.notify("notifications/initialized", {})
    _learn(session, greeting)
    nursery.start_soon(session.peer.watch)
    return None


async def _probe(session: Session) -> _Greeting | None:
    answer = await session.peer.request("server/discover", {"_meta": envelope(None)})
    with suppress(Refusal):
        greeting = session.read(answer.result, _Greeting, Code.HANDSHAKE_FAILED)
        return greeting if mcp.MODERN in greeting.supported_versions else None
    return None


async def _probe_into(session: Session, probe: Promise[_Greeting | None]) -> None:
    with suppress(Unsent):
        probe.keep(await _probe(session))
    probe.keep(None)


def _begin_modern(session: Session, greeting: _Greeting, nursery: trio.Nursery) -> None:
    session.modern, session.era = True, "modern"
    _learn(session, greeting)
    tools = greeting.capabilities.get("tools")
    if isinstance(tools, dict) and tools.get("listChanged"):
        nursery.start_soon(_subscribe, session)


async def _subscribe(session: Session) -> None:
    backoff = Backoff(0.5, 60)
    with suppress(Unsent):
        while True:
            answer = await session.ask("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            if answer.error or answer.fault is Code.NOT_STARTED:
                return
            await backoff.sleep()
            session.hooks.tools_changed()  # A notice may have been missed meanwhile.


def _learn(session: Session, greeting: _Greeting) -> None:
    about = greeting.server_info or (greeting.meta or {}).get(mcp.META_SERVER)
    version = about.get("version") if isinstance(about, dict) else None
    if isinstance(version, str) and version.isprintable():
        session.version = version[:64]
    session.has_tools = "tools" in greeting.capabilities


def _failed(session: Session, answer: Answer) -> Refusal:
    if session.peer.closed:
        return Unsent()
    cause = f"It refused the MCP handshake: {session.complaint(answer)}"
    return Refusal(Code.HANDSHAKE_FAILED, cause, what_to_check(session.record))


def what_to_check(record: Record) -> str:
    if record.url:
        return "Check the address, and give any header that it needs with --secret."
    return "Check that the command starts an MCP server on standard input and output."
