"""Workers claim pending work, under a lease and a fence.

A worker that finds none sleeps until PostgreSQL announces some, or until the earliest lease could lapse. Of the workers
that wait with one token on one pod, only the first looks, so a piece of work costs the same however many wait.
"""

import math
from weakref import WeakValueDictionary

import msgspec
import trio

from gatepost.protocol.work import Append, Claim, Fenced, NewClaim, Nothing, Refresh, Renewal

from ..agents import Agent, live_token
from ..database import load_queries
from ..hub import Hub
from .fences import Change, pass_fence
from .messages import append, read_messages
from .sessions import refresh_session
from .tool_lists import load_tools
from .waiting import until_stopping

SQL = load_queries(__file__)

_LOCKED_SECONDS = 0.02  # Work that is due and was skipped is in another's transaction, which may yet leave it due.

_turns: WeakValueDictionary[tuple[Hub, str], trio.Lock] = WeakValueDictionary()


class _Taken(msgspec.Struct):
    session: str
    fence: int
    tries: int
    length: int
    conversation: str | None
    tools_digest: str


async def claim_work(hub: Hub, agent: Agent, request: NewClaim) -> Claim | None:
    """Claim the work that has been pending longest, waiting for some if need be."""
    taken = await _take(hub, agent, request.lease)
    if taken is None and request.wait:
        taken = await _wait_and_take(hub, agent, request)
    if taken is None:
        return None
    session = taken.session
    if request.refresh:
        taken.tools_digest = (await refresh_session(hub, agent, Refresh(taken.fence), session)).tools_digest
    tools = await load_tools(hub.db, taken.tools_digest)
    messages = await read_messages(hub, session, 0, taken.length)
    return Claim(
        tools.tools,
        tools.digest,
        session,
        session,
        taken.fence,
        taken.tries,
        taken.conversation,
        taken.length,
        messages,
    )


async def renew_claim(hub: Hub, agent: Agent, request: Renewal, claim: str) -> Nothing:
    """Extend a claim's lease."""
    await pass_fence(hub.db, agent, claim, request.fence, Change.LEASE, request.lease)
    return Nothing()


async def release_claim(hub: Hub, agent: Agent, request: Fenced, claim: str) -> Nothing:
    """Let a claim lapse now. It counts as a failed try."""
    await pass_fence(hub.db, agent, claim, request.fence, Change.LEASE, 0)
    return Nothing()


async def append_messages(hub: Hub, agent: Agent, request: Append, claim: str) -> Nothing:
    """Add the worker's own messages."""
    return await _say(hub, agent, request, claim, Change.NONE)


async def complete_claim(hub: Hub, agent: Agent, request: Append, claim: str) -> Nothing:
    """End the step, with any last messages. If others came during the claim, the work is pending again."""
    return await _say(hub, agent, request, claim, Change.COMPLETE)


async def _say(hub: Hub, agent: Agent, request: Append, claim: str, change: Change) -> Nothing:
    if not request.messages:
        await pass_fence(hub.db, agent, claim, request.fence, change)
        return Nothing()
    async with hub.db.transaction() as tx:
        await pass_fence(tx, agent, claim, request.fence, change)
        await append(tx, claim, request.messages)
    return Nothing()


async def _take(hub: Hub, agent: Agent, lease: float) -> _Taken | None:
    return await hub.db.one(
        _Taken, SQL.take, token=agent.token, lineage=agent.lineage, lease=lease, tries=hub.settings.work_tries
    )


async def _wait_and_take(hub: Hub, agent: Agent, request: NewClaim) -> _Taken | None:
    deadline = trio.current_time() + request.wait
    turn = _turns.setdefault((hub, agent.lineage), trio.Lock())
    with trio.move_on_at(deadline) as queueing:
        await turn.acquire()
    if queueing.cancelled_caught:
        return None
    try:
        # The deadline cuts only the sleep: a statement that is cancelled could claim work for nobody.
        while not hub.stopping.is_set():
            announced, changed = hub.signals.upcoming(f"work:{agent.token}"), hub.authorities.changed(agent.device)
            live_token(await hub.authorities.load(agent.device), agent.chain)
            [(due_in,)] = await hub.db.rows(SQL.next_due, token=agent.token, lineage=agent.lineage)
            if due_in is not None and due_in <= 0 and (taken := await _take(hub, agent, request.lease)):
                return taken
            if (left := deadline - trio.current_time()) <= 0:
                break
            with trio.move_on_after(min(left, math.inf if due_in is None else max(due_in, _LOCKED_SECONDS))):
                await until_stopping(hub, announced, changed)
        return None
    finally:
        turn.release()
