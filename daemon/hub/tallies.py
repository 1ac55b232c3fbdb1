"""Sums of calls by hour and by day, kept in the background so that a call pays nothing for the console's chart.

A mark moves along the calls' ids, far enough behind the present that no admission is still to commit there. A call
that has ended is added as the mark passes it. One that is still open waits in `untallied`. A reader adds in those, and
the newest calls beyond the mark, so the chart is up to date unless more than `_RECENT` calls lie there.
"""

from datetime import datetime
from itertools import count
from typing import NamedTuple

import trio

from gatepost.protocol.requests.history import ListCalls

from .caller import Caller
from .database import Executor, load_queries
from .hub import Hub
from .owner.history import filters

SQL = load_queries(__file__)

PERIODS = {"hour": 24, "day": 30}
"""How many of each grain a chart shows."""

_KEPT = max(PERIODS.values()) + 1
_LAG_SECONDS = 30
_PAUSE_SECONDS = 10
_ROUNDS_TO_PRUNE = 360
_BATCH = 5000
_RECENT = 10_000


class Tally(NamedTuple):
    period: datetime
    succeeded: int
    failed: int
    stopped: int
    doubted: int
    total_ms: float
    slowest_ms: float

    @property
    def calls(self) -> int:
        return self.succeeded + self.failed + self.stopped + self.doubted

    @property
    def mean_ms(self) -> float | None:
        return self.total_ms / answered if (answered := self.succeeded + self.failed) else None


async def serve_tallies(hub: Hub) -> None:
    for rounds in count():
        await trio.sleep(_PAUSE_SECONDS)
        await advance(hub.db, _LAG_SECONDS)
        if rounds % _ROUNDS_TO_PRUNE == 0:
            await hub.db.run(SQL.prune, grains=list(PERIODS), kept=_KEPT)


async def advance(db: Executor, lag: float) -> None:
    while await db.row(SQL.advance, lag=lag, most=_BATCH, grains=list(PERIODS), kept=_KEPT) == (_BATCH,):
        pass


async def read_tallies(caller: Caller, request: ListCalls, grain: str) -> list[Tally]:
    """Oldest first, with none missing, for the request's device, tool and agent."""
    chosen = await filters(caller, request)
    rows = await caller.hub.db.rows(SQL.read, **chosen, grain=grain, periods=PERIODS[grain], most=_RECENT)
    return [Tally(*row) for row in rows]
