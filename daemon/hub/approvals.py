"""Saying yes or no to an intent. The CLI, the console and `/v1/approvals` are doors to these two functions."""

import time

import msgspec
import trio

from gatepost.protocol.calls import Approval, Intent
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import Evidence, State

from .agents import check_standing
from .authority import Served, Snapshot
from .caller import Caller
from .database import load_queries
from .drafts import Dispatch, Terms
from .settlement import Move

SQL = load_queries(__file__)


class _Waiting(msgspec.Struct):
    state: State
    code: Code | None
    device: str
    token: str | None
    lapsed: bool
    intent: bytes | None
    body: bytes | None


async def approve(caller: Caller, call: str, digest: str) -> None:
    """Runs the intent that has this digest, which is the SHA-256 of `bodies.intent`, if its authority is unchanged."""
    hub = caller.hub
    while True:
        waiting = await _waiting(caller, call, digest)
        assert waiting.intent and waiting.body and waiting.token
        intent = msgspec.json.decode(waiting.intent, type=Intent)
        snapshot = await hub.authorities.load(waiting.device)
        try:
            served = _unchanged(snapshot, intent, waiting.token)
        except Refusal as drift:
            await hub.settlement.apply(Move.close(call, drift.code, drift.message))
            raise
        await hub.bridge.reach(snapshot.device)
        dispatch = Dispatch(
            call=call,
            device=waiting.device,
            token=waiting.token,
            authority=intent.authority,
            authority_digest=served.authority_digest,
            body=waiting.body,
            body_digest=intent.body_digest,
            terms=Terms(Approval("intent", caller.who, digest), intent.paths),
            seconds=served.connection.timeout or hub.settings.call_deadline,
            kept=True,
            contract=served.contract,
        )
        with trio.CancelScope(shield=True):  # A commit that may have happened must be followed by its dispatch.
            if await _start(caller, snapshot, dispatch, digest):
                return


async def deny(caller: Caller, call: str, digest: str | None = None) -> None:
    await _waiting(caller, call, digest)
    move = Move.close(call, Code.DENIED, author=caller.who)
    move.evidence = Evidence.OWNER
    if not await caller.hub.settlement.apply(move):
        raise Refusal(Code.CONFLICT, f"The call {call} has just been decided by someone else.")


async def _waiting(caller: Caller, call: str, digest: str | None) -> _Waiting:
    hub = caller.hub
    waiting = await hub.db.one(_Waiting, SQL.waiting, call=call, owner=caller.owner, device=caller.device)
    if waiting is None:
        raise Refusal(Code.NOT_FOUND, f"There is no call {call[:64]}.", "See `gatepost approvals`.")
    if waiting.state is not State.AWAITING_APPROVAL:
        state = f"{waiting.state} ({waiting.code})" if waiting.code else waiting.state
        raise Refusal(Code.CONFLICT, f"The call {call} is not waiting for approval: it is {state}.")
    if digest is not None and digest != digest_bytes(waiting.intent or b""):
        raise Refusal(Code.CONFLICT, "That digest is not this intent's.", "Look at the intent again.")
    if waiting.lapsed:
        await hub.settlement.apply(Move.close(call, Code.APPROVAL_LAPSED))
        raise Refusal(Code.APPROVAL_LAPSED, remedy="The agent can ask again.")
    return waiting


def _unchanged(snapshot: Snapshot, intent: Intent, token: str) -> Served:
    try:
        check_standing(snapshot, snapshot.tokens[token])
    except Refusal as refusal:
        raise Refusal(Code.FENCED, refusal.message, "The agent needs a new token.") from None
    served = snapshot.served.get(intent.tool)
    if served is None or served.authority.tool.contract != intent.authority.tool.contract:
        raise Refusal(Code.FENCED, "The tool changed or went away while the call waited.", "The agent can ask again.")
    if (served.authority, served.connection.reach) != (intent.authority, intent.reach) or (
        served.permission(time.time()) == "deny"
    ):
        raise Refusal(
            Code.FENCED, "The plugin or its permissions changed while the call waited.", "The agent can ask again."
        )
    return served


async def _start(caller: Caller, snapshot: Snapshot, dispatch: Dispatch, digest: str) -> bool:
    """An offline device is refused here, which leaves the intent waiting."""
    hub, started = caller.hub, False
    bridge = hub.bridge
    link = bridge.link_to(snapshot.device)
    if link and dispatch.call in link.sent:
        raise Refusal(Code.CONFLICT, f"The call {dispatch.call} has just been decided by someone else.")
    claimed_by = bridge.reserve(snapshot.device, dispatch)
    try:
        started = bool(
            await hub.db.run(
                SQL.approve,
                call=dispatch.call,
                serial=snapshot.device.serial,
                link=claimed_by,
                terms=to_json(dispatch.terms),
                seconds=dispatch.seconds,
                who=caller.who,
                digest=digest,
            )
        )
    finally:
        if not started:
            bridge.release(dispatch.device, dispatch.call)
    if started:
        await bridge.carry(dispatch, claimed_by)
    return started
