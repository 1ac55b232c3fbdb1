"""Admits a call that makes an intent, unless it repeats an earlier one.

One token's intents are made one at a time, under a lock in PostgreSQL, so the table of repeats holds for identical
calls that arrive together, even at different pods.
"""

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


class _Stale(Exception):
    """Rolls the transaction back."""


async def admit_intent(hub: Hub, draft: Draft) -> str | None:
    """The id of the call that answers the draft: its own, or an earlier one's. None if its authority was stale."""
    row = draft.row
    with trio.CancelScope(shield=True):  # A commit that may have happened must be followed by its dispatch.
        try:
            async with hub.db.transaction() as tx:
                await tx.run(SQL.lock_token, token=row.token)
                if earlier := await _repeated(tx, draft):
                    return earlier
                await _record(hub, tx, draft)
        except BaseException as error:
            hub.bridge.release(row.device, row.id)
            if isinstance(error, _Stale):
                return None
            raise
        if draft.dispatch and row.state is State.IN_FLIGHT:
            await hub.bridge.carry(draft.dispatch, row.link)
    return row.id


async def _repeated(tx: Executor, draft: Draft) -> str | None:
    row = draft.row
    key = row.idempotency_key
    if key and (keyed := await tx.row(SQL.by_key, token=row.token, key=key, fingerprint=row.fingerprint)):
        if not keyed[1]:
            raise Refusal(Code.KEY_REUSED, "That idempotency key was used with another tool or other arguments.")
        return str(keyed[0])
    if earlier := await tx.row(SQL.earlier, fingerprint=row.fingerprint):
        call, stands = earlier
        if stands and not key:
            return str(call)
        assert draft.intent
        draft.intent = msgspec.structs.replace(draft.intent, repeat_of=call)
    return None


async def _record(hub: Hub, tx: Executor, draft: Draft) -> None:
    row = draft.row
    if row.state is State.AWAITING_APPROVAL:
        limit = hub.settings.max_waiting_approvals
        if (await tx.rows(SQL.waiting, token=row.token))[0][0] >= limit:
            raise Refusal(Code.OVERLOADED, f"This token has max_waiting_approvals ({limit}) calls waiting already.")
    hub.bridge.route(draft)
    if draft.dispatch:
        if draft.resumed and not await spend(tx, draft.resumed.call, ROUND_SECONDS):
            raise stale_round("was already used")
        intent = to_json(draft.intent)
        if row.state is State.IN_FLIGHT:
            rule = draft.snapshot.served[row.tool].rule
            assert rule
            approval = Approval("allowance", rule.set_by, digest_bytes(intent))
            draft.dispatch.terms = Terms(approval, draft.dispatch.terms.paths)
            row.terms = to_json(draft.dispatch.terms)
        await tx.run(SQL.keep, call=row.id, intent=intent, body=draft.dispatch.body)
    if not await insert(tx, [draft]):
        raise _Stale
