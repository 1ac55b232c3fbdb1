"""Changing a device's authority, and knowing when the change is in force."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from gatepost.daemon.actors.supervisor import Backoff
from gatepost.protocol.errors import Code, Refusal

from .database import DatabaseLost, Executor, load_queries
from .hub import Hub
from .sweeper import close_orphans

SQL = load_queries(__file__)


async def advance_serial(tx: Executor, device: str) -> int:
    """Locks the device's row until the transaction ends, and announces the change then."""
    row = await tx.row(SQL.advance, device=device)
    if row is None:
        raise Refusal(Code.NOT_FOUND, "There is no such device.")
    return int(row[0])


async def advance_permission(tx: Executor, device: str, connection: str) -> None:
    """Within `changing`: fences every call that was admitted under the connection's present rules."""
    await tx.run(SQL.advance_permission, device=device, connection=connection)


@asynccontextmanager
async def changing(hub: Hub, device: str, *, narrows: bool = True) -> AsyncIterator[Executor]:
    """A transaction that changes a device's authority.

    Leaving the block returns once the change is in force: the runner has confirmed it, or holds no lease. A change
    that takes nothing away, such as a new token, passes `narrows=False` and does not wait for that.
    """
    async with hub.db.transaction() as tx:
        serial = await advance_serial(tx, device)
        yield tx
    hub.signals.fire(f"device:{device}")
    if narrows:
        await _await_force(hub, device, serial)


async def _await_force(hub: Hub, device: str, serial: int) -> None:
    """Outwaits a short outage: the change has committed, so its command cannot simply be given again."""
    pause, patience = Backoff(0.002, 0.25), trio.current_time() + hub.settings.lease_seconds
    while True:
        try:
            await close_orphans(hub)
            while await hub.db.row(SQL.in_force, device=device, serial=serial) != (True,):
                await pause.sleep()
            return
        except DatabaseLost as lost:
            if trio.current_time() > patience:
                raise Refusal(lost.code, f"The change was recorded, but not confirmed. {lost.message}") from None
        await pause.sleep()
