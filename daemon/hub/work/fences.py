"""The one check that a worker's claim still stands. It locks the work's row until the transaction ends."""

from enum import StrEnum

from gatepost.protocol.errors import Code, Refusal

from ..agents import Agent
from ..database import Executor, load_queries

SQL = load_queries(__file__)


class Change(StrEnum):
    """What becomes of the claim."""

    NONE = "none"
    LEASE = "lease"
    HAND_OFF = "hand_off"  # The fence stays good for more calls, until the lease ends or another worker claims.
    COMPLETE = "complete"


async def pass_fence(
    db: Executor, agent: Agent, session: str, fence: int | None, change: Change, lease: float = 0
) -> None:
    """With no fence, the work must be unclaimed."""
    mine = {"session": session, "token": agent.token, "lineage": agent.lineage}
    if await db.run(SQL.change, **mine, fence=fence, change=change, lease=lease):
        return
    if not (row := await db.row(SQL.explain, **mine)):
        raise Refusal(Code.NOT_FOUND, "There is no such session or claim.")
    current, doubts = row
    if doubts and change is Change.HAND_OFF:
        raise Refusal(
            Code.CONFLICT,
            "The session is in manual_recovery, as one of its writes may or may not have run.",
            "Its work is pending again once that call is reconciled.",
        )
    if fence is None:
        raise Refusal(Code.CLAIM_LAPSED, "The session's work has been claimed.", "Send that claim's fence.")
    if fence < current:
        raise Refusal(Code.CLAIM_LAPSED, "The claim has passed to another worker.")
    raise Refusal(Code.CLAIM_LAPSED, "No live claim has that fence.")
