"""The one path that every call takes, whichever door it came by."""

from collections.abc import Callable, Sequence

from gatepost.protocol.calls import LISTING, authority_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import State

from .agents import Agent, live_token
from .authority import Snapshot
from .database import load_queries
from .drafts import CallRequest, Draft, draft_call, draft_own_call, new_body, printable
from .hub import Hub
from .intents import Prelude, admit_kept
from .nonces import spend
from .outcomes import Outcome, Pending, wait_for
from .rounds import ROUND_SECONDS, stale_round
from .settlement import Move

__all__ = ["CallRequest", "cancel_call", "probe", "run_own_call", "start_call", "start_step", "wait_for"]

SQL = load_queries(__file__)

_TRIES = 8


async def start_call(hub: Hub, request: CallRequest) -> Pending:
    """Admits a call, or finds the one that it repeats. A refusal is raised only when no call was recorded."""
    return await _start(hub, request.agent.device, lambda snapshot: draft_call(hub, snapshot, request), request)


async def start_step(hub: Hub, requests: Sequence[CallRequest], prelude: Prelude) -> list[Pending]:
    """Admits one agent's calls in a session, all in the commit that the prelude begins."""
    device = requests[0].agent.device
    snapshot = hub.authorities.last[device]
    for _ in range(_TRIES):
        drafts = [draft_call(hub, snapshot, request) for request in requests]
        if admitted := await _admit_kept(hub, drafts, requests, prelude):
            return admitted
        snapshot = await hub.authorities.load(device)
    raise _restless()


async def cancel_call(hub: Hub, agent: Agent, call: str) -> None:
    """Withdraws a waiting call, or interrupts a read. A dispatched write runs to its end."""
    state, write, lineage = await hub.db.row(SQL.find, call=printable(call, 64), token=agent.token) or (None,) * 3
    if not agent.chain.opens(lineage):
        return
    if state == State.AWAITING_APPROVAL:
        await hub.settlement.apply(Move.close(call, Code.WITHDRAWN, author="agent"))
    elif state == State.IN_FLIGHT and not write:
        await hub.bridge.cancel(agent.device, call)


async def probe(hub: Hub, device: str, plugin: str) -> Outcome:
    """Sends a signed `tools.list` down the whole path, and waits for its receipt."""

    def draft(snapshot: Snapshot) -> Draft:
        if not (connection := snapshot.connections.get(plugin)):
            raise Refusal(Code.NOT_FOUND, f"The device has no plugin named {plugin}.")
        revision = snapshot.permission_revisions[connection.id]
        authority = authority_of(connection, LISTING, LISTING, snapshot.device.generation, revision)
        return draft_own_call(hub, snapshot, f"{plugin} tools.list", connection, authority, new_body("tools.list"))

    return await run_own_call(hub, device, draft)


async def run_own_call(hub: Hub, device: str, draft: Callable[[Snapshot], Draft]) -> Outcome:
    await hub.authorities.load(device)
    return await wait_for(hub, await _start(hub, device, draft, None))


async def _start(hub: Hub, device: str, make: Callable[[Snapshot], Draft], request: CallRequest | None) -> Pending:
    snapshot = hub.authorities.last[device]
    spent = False
    for _ in range(_TRIES):
        draft = make(snapshot)
        if draft.row.kept and draft.dispatch:
            assert request
            if admitted := await _admit_kept(hub, [draft], [request], None):
                return admitted[0]
        else:
            pending = Pending(draft, request)
            if draft.dispatch and draft.resumed and not spent:
                spent = await spend(hub.db, draft.resumed.call, ROUND_SECONDS)
                if not spent:
                    raise stale_round("was already used")
            hub.bridge.route(draft)
            if await _admit_read(hub, draft, pending):
                return pending.admitted(hub, draft)
        snapshot = await hub.authorities.load(device)
    raise _restless()


async def _admit_kept(
    hub: Hub, drafts: Sequence[Draft], requests: Sequence[CallRequest], prelude: Prelude | None
) -> list[Pending]:
    """Empty if their authority was stale."""
    if (calls := await admit_kept(hub, drafts, prelude)) is None:
        return []
    admitted = [Pending(draft, request).admitted(hub, draft) for draft, request in zip(drafts, requests, strict=True)]
    for pending, call in zip(admitted, calls, strict=True):
        pending.id, pending.repeat = call, call != pending.id
    if all(pending.repeat for pending in admitted):  # Nothing was admitted, so nothing has checked the token.
        agent = requests[0].agent
        live_token(await hub.authorities.load(agent.device), agent.chain)
    return admitted


def _restless() -> Refusal:
    return Refusal(Code.OVERLOADED, "The device's authority keeps changing.")


async def _admit_read(hub: Hub, draft: Draft, pending: Pending) -> bool:
    """A read's result is stored nowhere, so its waiter must be in place before it is sent."""
    admitted = False
    hub.waiters.add(pending)
    try:
        admitted = await hub.admission.admit(draft)
    finally:
        if not (admitted and draft.dispatch):
            hub.waiters.remove(pending)
    return admitted
