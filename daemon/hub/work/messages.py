"""A session's messages. Those about calls are written by a trigger, in the transaction that ends the call."""

from collections.abc import Sequence

import msgspec

from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.errors import Code
from gatepost.protocol.states import State
from gatepost.protocol.work import Message, Said

from ..database import Executor, load_queries
from ..hub import Hub
from ..outcomes import STORED_DEPTH, Outcome

SQL = load_queries(__file__)

_PAGE_MESSAGES = 10_000


async def append(tx: Executor, session: str, said: Sequence[Said]) -> None:
    """A worker's own messages, which wake nobody."""
    if said:
        await _add(tx, session, [(message.role, message.content) for message in said], wake=False)


async def post(db: Executor, session: str, messages: Sequence[tuple[str, object]]) -> bool:
    """Adds each role and content, and makes the work pending: now, or once its claim and its calls have ended.

    False if the session has just been pruned.
    """
    return await _add(db, session, messages, wake=True)


async def _add(db: Executor, session: str, messages: Sequence[tuple[str, object]], wake: bool) -> bool:
    contents = [to_json(content) for _, content in messages]
    roles, sizes = [role for role, _ in messages], [len(content) for content in contents]
    return bool(await db.row(SQL.add, session=session, wake=wake, roles=roles, sizes=sizes, blob=b"".join(contents)))


async def read_messages(hub: Hub, session: str, after: int, length: int) -> list[Message]:
    """Those after the first `after`, up to `length`. A page ends once it holds `max_result_bytes`."""
    if after >= length:
        return []
    last = min(length, after + _PAGE_MESSAGES)
    rows = await hub.db.rows(SQL.read, session=session, after=after, last=last, size=hub.settings.max_result_bytes)
    messages = []
    for seq, role, content, call, tool, ref, state, code, why, write, masked in rows:
        if call is None:
            messages.append(Message(seq, role, msgspec.Raw(content)))
            continue
        result = content and parse_json(content, STORED_DEPTH)
        outcome = Outcome(call, State(state), code and Code(code), why, result, write, masked)
        messages.append(Message(seq, role, outcome.tool_result(hub), call, tool, ref, outcome.state, outcome.code))
    return messages
