"""Admits calls that the hub keeps, unless they repeat earlier ones: those that make an intent, and a session's.

Calls that could repeat each other are admitted one at a time, under locks in PostgreSQL, so the table of repeats holds
for those that arrive together, even at different pods. Others wait for no lock, and so can share a flush.
"""

from collections.abc import Awaitable, Callable, Sequence

import msgspec
import trio

from gatepost.protocol.calls import Approval
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import State

from .admission import insert
from .database import Executor, load_queries
from .drafts import Draft, Terms
from .hub import Hub
from .nonces import spend
from .rounds import ROUND_SECONDS, stale_round

SQL = load_queries(__file__)

Prelude = Callable[[Executor], Awaitable[None]]


class _Stale(Exception):
    """Rolls the transaction back."""


async def admit_kept(hub: Hub, drafts: Sequence[Draft], prelude: Prelude | None) -> list[str] | None:
    """The id of the call that answers each draft: its own, or an earlier one's. None if their authority was stale.

    The drafts are one token's, and share one commit. Unless all are repeats, so does the prelude, which can refuse it.
    """
    with trio.CancelScope(shield=True):  # A commit that may have happened must be followed by its dispatch.
        try:
            async with hub.db.transaction() as tx:
                if names := _locks(drafts):
                    await tx.run(SQL.lock, names=names)
                calls = [await _repeated(tx, draft) or draft.row.id for draft in drafts]
                new = [draft for draft, call in zip(drafts, calls, strict=True) if call == draft.row.id]
                if new and prelude:
                    await prelude(tx)
                for draft in new:
                    await _record(hub, tx, draft)
        except BaseException as error:
            for draft in drafts:
                hub.bridge.release(draft.row.device, draft.row.id)
            if isinstance(error, _Stale):
                return None
            raise
        for draft in new:
            if draft.dispatch and draft.row.state is State.IN_FLIGHT:
                await hub.bridge.carry(draft.dispatch, draft.row.link)
    return calls


def _locks(drafts: Sequence[Draft]) -> list[str]:
    """Sorted, so that two steps cannot deadlock. The token's own lock guards its count of waiting calls."""
    names: set[str | None] = set()
    for row in (draft.row for draft in drafts):
        names |= {row.fingerprint, row.idempotency_key, row.token if row.state is State.AWAITING_APPROVAL else None}
    return sorted(filter(None, names))


async def _repeated(tx: Executor, draft: Draft) -> str | None:
    row = draft.row
    key = row.idempotency_key
    if key and (keyed := await tx.row(SQL.by_key, token=row.token, key=key, fingerprint=row.fingerprint)):
        if not keyed[1]:
            raise Refusal(Code.KEY_REUSED, "That idempotency key was used with another tool or other arguments.")
        return str(keyed[0])
    if draft.intent and (earlier := await tx.row(SQL.earlier, fingerprint=row.fingerprint)):
        call, doubted, stands = earlier
        draft.intent = msgspec.structs.replace(draft.intent, repeat_of=call)
        if key:
            return None
        if stands and not row.session:  # A session's worker is told of each call's end, so it needs no guess.
            return str(call)
        if doubted:
            why = f"The same write, the call {call}, may or may not have run. It cannot run again until reconciled."
            draft.refuse(Refusal(Code.CONFLICT, why, Code.UNCERTAIN.remedy))
    return None


async def _record(hub: Hub, tx: Executor, draft: Draft) -> None:
    row = draft.row
    if row.state is State.AWAITING_APPROVAL:
        limit = hub.settings.max_waiting_approvals
        if (await tx.rows(SQL.waiting, token=row.token))[0][0] >= limit:
            raise Refusal(Code.OVERLOADED, f"This token has max_waiting_approvals ({limit}) calls waiting already.")
    hub.bridge.route(draft)
    if draft.dispatch and not await _spend_action(tx, draft):
        hub.bridge.release(row.device, row.id)
        draft.refuse(Refusal(Code.NOT_PERMITTED, f"Only its user can start {row.tool}."))
    if draft.dispatch:
        if draft.resumed and not await spend(tx, draft.resumed.call, ROUND_SECONDS):
            raise stale_round("was already used")
        intent = to_json(draft.intent) if draft.intent else None
        if intent and row.state is State.IN_FLIGHT:
            rule = draft.snapshot.served[row.tool].rule
            assert rule
            approval = Approval("allowance", rule.set_by, digest_bytes(intent))
            draft.dispatch.terms = Terms(approval, draft.dispatch.terms.paths)
            row.terms = to_json(draft.dispatch.terms)
        await tx.run(SQL.keep, call=row.id, intent=intent, body=draft.dispatch.body)
    if not await insert(tx, [draft]):
        raise _Stale


async def _spend_action(tx: Executor, draft: Draft) -> bool:
    """True if the call needs no action, or had one. A later round goes on under the action of its first."""
    if draft.action is None or draft.resumed:
        return True
    row, (arguments_digest, action) = draft.row, draft.action
    return bool(
        await tx.run(
            SQL.spend_action,
            call=row.id,
            device=row.device,
            token=row.token,
            session=row.session,
            authority_digest=row.authority_digest,
            arguments_digest=arguments_digest,
            action=action,
        )
    )
