"""The state that a caller carries from one `input_required` round to the next. It is sealed, and works once."""

import time

from gatepost.protocol.codec import Json, Message, from_text, to_json, to_text
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import read

from .agents import Agent
from .hub import Hub

ROUND_SECONDS = 3600
_PURPOSE = "requestState"


class Resumed(Message, frozen=True):
    call: str
    """The round that asked."""
    state: str | None
    scope: str
    expires_at: int


def round_scope(agent: Agent, authority_digest: str | None, arguments: Json) -> str:
    return digest_of([agent.lineage, authority_digest, arguments])


def carry(hub: Hub, call: str, state: str | None, scope: str) -> str:
    return to_text(hub.keys.seal(_PURPOSE, to_json(Resumed(call, state, scope, int(time.time()) + ROUND_SECONDS))))


def resume(hub: Hub, carried: str, agent: Agent, authority_digest: str, arguments: Json) -> Resumed:
    try:
        resumed = read(Resumed, hub.keys.unseal(_PURPOSE, from_text(carried)))
    except Refusal:
        raise stale_round("was altered") from None
    if resumed.scope != round_scope(agent, authority_digest, arguments):
        raise stale_round("belongs to another token, tool or set of arguments")
    if resumed.expires_at <= time.time():
        raise stale_round("has expired")
    return resumed


def stale_round(reason: str) -> Refusal:
    return Refusal(Code.INVALID_REQUEST, f"The requestState {reason}.", "Start the call again without it.")
