"""Ends what nobody else will: lapsed approvals, and calls whose deadline passed or whose pod or link is gone."""

import trio

from gatepost.protocol.errors import Code

from .database import load_queries
from .hub import Hub
from .settlement import Move, Settle

SQL = load_queries(__file__)

_PAUSE_SECONDS = 1


async def serve_sweeper(hub: Hub) -> None:
    while True:
        await trio.sleep(_PAUSE_SECONDS)
        await sweep(hub)


async def sweep(hub: Hub) -> None:
    await hub.db.run(SQL.expire)
    await close_orphans(hub)
    for call, device, claimed, late in await hub.db.rows(SQL.overdue):
        if (link := hub.bridge.links.get(device)) and call in link.sent:
            link.unanswered = True
        why = "The call passed its deadline." if late else "The link to the device was lost."
        await hub.settlement.send(
            Settle(Move.interrupt(call, why) if claimed else Move.unsent(call, Code.NOT_DISPATCHED))
        )
    long_past = trio.current_time() - 5  # Another pod may have swept these.
    for link in hub.bridge.links.values():
        for call in [call for call, sent in link.sent.items() if sent.deadline < long_past]:
            del link.sent[call]
            link.unanswered = True


async def close_orphans(hub: Hub) -> None:
    """Ends each waiting call that has lapsed, or whose token was revoked."""
    orphans = await hub.db.rows(SQL.orphans)
    async with trio.open_nursery() as nursery:
        for call, lapsed in orphans:
            revoked = Move.close(call, Code.FENCED, "The token, or its device, was revoked while the call waited.")
            nursery.start_soon(hub.settlement.apply, Move.close(call, Code.APPROVAL_LAPSED) if lapsed else revoked)
