"""Things that work once, on whichever pod."""

from .database import Executor, load_queries

SQL = load_queries(__file__)


async def spend(db: Executor, nonce: str, seconds: float) -> bool:
    """False if it was spent before. `seconds` must outlast whatever carries the nonce."""
    return bool(await db.run(SQL.spend, nonce=nonce, seconds=seconds))
