"""The Work API's door to the one call path: direct calls, a session's steps, and what came of them."""

from typing import NamedTuple

import trio

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import OPEN, State
from gatepost.protocol.work import Call, Calls, DirectCall, Nothing, Patience, RefusedCall, SessionCall, Step

from ..agents import Agent, live_token
from ..calls import CallRequest, cancel_call, start_call, start_step, wait_for
from ..database import Executor, load_queries
from ..drafts import InSession
from ..hub import Hub
from ..outcomes import Outcome, Pending, collect, load_call
from .fences import Change, pass_fence
from .messages import append
from .sessions import find_session
from .tool_lists import load_tools
from .waiting import until_stopping

SQL = load_queries(__file__)

_LOOK_SECONDS = 5  # The end of a read outside any session is not announced.


class Download(NamedTuple):
    media_type: str
    data: bytes


async def call_directly(hub: Hub, agent: Agent, request: DirectCall) -> Call:
    """Call a tool outside any session, and wait for it as MCP does."""
    pending = await start_call(
        hub, CallRequest(agent, request.tool, None, request.arguments, request.idempotency_key, action=request.action)
    )
    return _refused(hub, pending) or _view(hub, await wait_for(hub, pending))


async def call_in_session(hub: Hub, agent: Agent, request: SessionCall, session: str) -> Call:
    """Hand off one call, which suspends the session's work until it ends."""
    step = Step((request,), request.tools_digest, fence=request.fence)
    return (await take_step(hub, agent, step, session)).calls[0]


async def take_step(hub: Hub, agent: Agent, request: Step, session: str) -> Calls:
    """Add messages and hand off several calls, in one commit. The work wakes once, when all have ended."""
    stored = await find_session(hub.db, agent, session)
    if request.tools_digest != stored.tools_digest:
        raise Refusal(Code.CONTRACT_CHANGED, "That tools_digest is not the session's.", "Read the session again.")
    keys = [call.idempotency_key for call in request.calls if call.idempotency_key]
    if len(set(keys)) < len(keys):
        raise Refusal(Code.KEY_REUSED, "Two calls of the step have the same idempotency key.")
    acting, pins = stored.narrowed(agent), (await load_tools(hub.db, stored.tools_digest)).pins
    requests = [
        CallRequest(
            acting,
            call.tool,
            None,
            call.arguments,
            call.idempotency_key,
            action=call.action,
            session=InSession(session, pins, call.ref),
        )
        for call in request.calls
    ]

    async def hand_off(tx: Executor) -> None:
        await pass_fence(tx, agent, session, request.fence, Change.HAND_OFF)
        await append(tx, session, request.messages)

    return Calls([await _as_admitted(hub, pending) for pending in await start_step(hub, requests, hand_off)])


async def show_call(hub: Hub, agent: Agent, request: Patience, call: str) -> Call:
    """Read a call, waiting for it to end."""
    deadline = trio.current_time() + request.wait
    await _check_opens(hub, agent, call)
    while True:
        changed = hub.signals.upcoming(f"call:{call}")
        stored, left = await load_call(hub.db, call), deadline - trio.current_time()
        if stored.state not in OPEN or left <= 0 or hub.stopping.is_set():
            break
        with trio.move_on_after(min(left, _LOOK_SECONDS)):
            await until_stopping(hub, changed)
        live_token(await hub.authorities.load(agent.device), agent.chain)
    await collect(hub, stored)
    return _view(hub, stored.outcome())


async def withdraw_call(hub: Hub, agent: Agent, request: Nothing, call: str) -> Call:
    """Withdraw a call that waits for approval, or interrupt a read. A dispatched write runs to its end."""
    await _check_opens(hub, agent, call)
    await cancel_call(hub, agent, call)
    return await show_call(hub, agent, Patience(), call)


async def download_artifact(hub: Hub, agent: Agent, request: Nothing, call: str, name: str) -> Download:
    """Download an artifact that a call produced."""
    await _check_opens(hub, agent, call)
    if row := await hub.db.row(SQL.artifact, call=call, name=name):
        return Download(*row)
    raise Refusal(Code.NOT_FOUND, "The call has no artifact of that name, or it has been pruned.")


async def _check_opens(hub: Hub, agent: Agent, call: str) -> None:
    row = await hub.db.row(SQL.lineage, call=call, token=agent.token)
    if not (row and agent.chain.opens(row[0])):
        raise Refusal(Code.NOT_FOUND, "There is no such call.")


async def _as_admitted(hub: Hub, pending: Pending) -> Call:
    if pending.repeat:
        return _view(hub, (await load_call(hub.db, pending.id)).outcome())
    code = Code.AWAITING_APPROVAL if pending.state is State.AWAITING_APPROVAL else None
    return _refused(hub, pending) or _view(hub, Outcome(pending.id, pending.state, code))


def _refused(hub: Hub, pending: Pending) -> RefusedCall | None:
    if (refusal := pending.refusal) is None:
        return None
    call = _view(hub, Outcome.refused(refusal, pending.id))
    return RefusedCall(call.id, call.state, call.code, call.message, call.retry, call.result, refusal.remedy)


def _view(hub: Hub, outcome: Outcome) -> Call:
    assert outcome.call
    result = None if outcome.state in OPEN else outcome.tool_result(hub)
    message = outcome.message or (outcome.code.meaning if outcome.code else None)
    return Call(outcome.call, outcome.state, outcome.code, message, outcome.retry, result)
