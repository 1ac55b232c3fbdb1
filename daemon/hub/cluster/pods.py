"""Which hubs are using the database, and whether this one may join them.

A pod is live for as long as one database session of its own holds an advisory lock.
"""

import socket
from contextlib import closing

import msgspec
import trio

from gatepost.daemon.actors.supervisor import Backoff
from gatepost.protocol.errors import Code, Refusal

from ..database import DatabaseLost, Executor, load_queries
from ..database.connection import Connection
from ..hub import Hub

SQL = load_queries(__file__)

_STATEMENT_SECONDS = 30
_PARTING_SECONDS = 1


class Pod(msgspec.Struct, frozen=True):
    id: str
    host: str
    shares: bool
    service: str
    key_serial: int


async def live_pods(db: Executor) -> list[Pod]:
    return await db.all(Pod, SQL.live)


class Membership:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._session: Connection | None = None

    async def join(self) -> None:
        """A hub that was killed a moment ago may still look live, so a clash must last to count."""
        patience, pause = trio.current_time() + _PARTING_SECONDS, Backoff()
        while True:
            try:
                self._session = await self._open()
                return
            except Refusal as refusal:
                if isinstance(refusal, DatabaseLost) or trio.current_time() > patience:
                    raise
            await pause.sleep()

    async def serve(self) -> None:
        """Keeps the session, and joins again after the database has been away."""
        session, self._session = self._session or await self._open(), None
        with closing(session):
            while True:
                changed = self._hub.keys.spread.upcoming
                await session.execute(SQL.report, {"id": self._hub.pod, "key_serial": self._hub.keys.in_force})
                with trio.move_on_after(2):
                    await changed.wait()

    async def _open(self) -> Connection:
        hub = self._hub
        async with hub.db.transaction() as turn:
            await turn.run(SQL.take_turn)
            if await turn.run(SQL.restoring):
                remedy = "Finish it with `gatepost restore --in-place`."
                raise Refusal(Code.CONFLICT, "A restore of this database was cut short.", remedy)
            hub.keys.reload()
            own = Pod(hub.pod, socket.gethostname(), bool(hub.settings.redis), hub.keys.service, hub.keys.in_force)
            for other in await live_pods(turn):
                if other.id != own.id:
                    self._check(own, other)
            session = await Connection.open(hub.db.dsn, _STATEMENT_SECONDS)
            try:
                await session.execute(SQL.hold, {})
                await session.execute(SQL.forget, {"id": own.id})
                await session.execute(SQL.join, msgspec.structs.asdict(own))
            except BaseException:
                session.close()
                raise
        return session

    def _check(self, own: Pod, other: Pod) -> None:
        if not (own.shares and other.shares):
            which = "that" if own.shares else "this"
            raise Refusal(
                Code.ALREADY_RUNNING,
                f"A hub on {other.host} already uses this database, and {which} one has no Redis.",
                "Stop that hub, or give every hub the same --redis and --keys.",
            )
        if own.service != other.service or self._hub.keys.file.serial < other.key_serial:
            raise Refusal(
                Code.SETTING_INVALID,
                f"The pod on {other.host} has other keys than those in {self._hub.keys.path.parent}.",
                "Give every pod the same folder as --keys.",
            )
