"""Showing an owner what waits for them, and taking their decision."""

from datetime import datetime

import msgspec
import trio
from msgspec.structs import asdict

from gatepost.protocol.calls import Intent
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import (
    LISTED_BYTES,
    Approve,
    Deny,
    ListApprovals,
    Proposal,
    Reconcile,
    ShowProposal,
)
from gatepost.protocol.requests.history import CallView
from gatepost.protocol.states import State

from .. import approvals
from ..caller import OWNER, Caller
from ..database import load_queries
from ..doubt import reconcile_by_owner
from .history import NULL, StoredBody, find_call

SQL = load_queries(__file__)

_RESULT_SECONDS = 1


class _Row(CallView, frozen=True):
    lapses_at: datetime
    narrowed: bool
    intent: bytes
    body: bytes | None

    def proposal(self) -> Proposal:
        fields = asdict(self)
        stored = fields.pop("body")
        body = msgspec.json.decode(stored, type=StoredBody) if stored else StoredBody(NULL)
        fields["intent"] = msgspec.json.decode(self.intent, type=Intent)
        return Proposal(**fields, digest=digest_bytes(self.intent), arguments=body.arguments, answers=body.round)


@OWNER
async def list_approvals(caller: Caller, request: ListApprovals, token: str | None = None) -> list[Proposal]:
    """`token` is the id of the one agent token whose calls the caller may see."""
    return await _proposals(caller, request, token, None)


@OWNER
async def show_proposal(caller: Caller, request: ShowProposal, token: str | None = None) -> Proposal:
    await check_reach(caller, request.id, token)
    if found := await _proposals(caller, ListApprovals(), token, request.id):
        return found[0]
    call = await find_call(caller, request.id)
    if call.state is State.AWAITING_APPROVAL or call.code is Code.APPROVAL_LAPSED:
        raise Refusal(Code.APPROVAL_LAPSED, remedy="The agent can ask again.")
    state = f"{call.state} ({call.code})" if call.code else call.state
    raise Refusal(Code.CONFLICT, f"The call {call.id} is not waiting for approval: it is {state}.")


async def check_reach(caller: Caller, call: str, token: str | None) -> None:
    if token and not await caller.hub.db.row(SQL.made_by, call=call, token=token):
        raise Refusal(Code.NOT_FOUND, f"There is no call {call[:64]}.")


@OWNER
async def approve(caller: Caller, request: Approve) -> CallView:
    """Most writes are quick, so it waits a moment to be able to say how this one ended."""
    await approvals.approve(caller, request.id, request.digest)
    deadline = trio.current_time() + _RESULT_SECONDS
    while True:
        changed = caller.hub.signals.upcoming(f"call:{request.id}")
        call = await find_call(caller, request.id)
        if call.state is not State.IN_FLIGHT or trio.current_time() >= deadline:
            return call
        with trio.move_on_at(deadline):
            await changed.wait()


@OWNER
async def deny(caller: Caller, request: Deny) -> CallView:
    await approvals.deny(caller, request.id, request.digest)
    return await find_call(caller, request.id)


@OWNER
async def reconcile(caller: Caller, request: Reconcile) -> CallView:
    await reconcile_by_owner(caller, request.id, request.succeeded, request.note)
    return await find_call(caller, request.id)


async def _proposals(caller: Caller, page: ListApprovals, token: str | None, call: str | None) -> list[Proposal]:
    rows = await caller.hub.db.all(
        _Row,
        SQL.waiting,
        owner=caller.owner,
        device=caller.device,
        token=token,
        call=call,
        longest=LISTED_BYTES if call is None else None,
        before=page.before,
        limit=page.limit,
    )
    return [row.proposal() for row in rows]
