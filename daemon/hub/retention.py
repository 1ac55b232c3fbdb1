"""Prunes bodies, artifacts, sessions and events once they are `retention_days` old. A call's row and facts stay.

Each query of `retention.sql` looks at one bounded batch of rows, and answers with how many it saw and the last one's
key. The next batch starts after that, so rows that must be kept are looked at once in a pass, however many they are.
"""

from datetime import UTC, datetime, timedelta

import trio

from .database import Executor, load_queries
from .hub import Hub

SQL = load_queries(__file__)

_QUERIES = (SQL.sessions, SQL.tool_lists, SQL.bodies, SQL.artifacts, SQL.user_actions, SQL.events, SQL.device_actions)
_BATCH = 200
_LONGEST_PAUSE = 3600


async def serve_retention(hub: Hub) -> None:
    kept_for = timedelta(days=hub.settings.retention_days)
    while True:
        await prune(hub.db, datetime.now(UTC) - kept_for)
        await trio.sleep(min(max(kept_for.total_seconds() / 10, 1), _LONGEST_PAUSE))


async def prune(db: Executor, cutoff: datetime, most: int = _BATCH) -> None:
    """Prunes what ended before the cutoff."""
    for query in _QUERIES:
        seen, after = most, ""
        while seen == most:
            [(seen, after)] = await db.rows(query, cutoff=cutoff, after=after, most=most)
