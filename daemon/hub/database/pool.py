"""A bounded pool of connections, made as they are needed.

Requests from the network are the crowd, and can take only three quarters of it. So leases, settlements and an owner's
commands never queue behind a flood.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
import psycopg
import trio
from psycopg.pq import TransactionStatus
from psycopg.sql import Identifier

from gatepost.protocol.errors import Code, Refusal

from .connection import Answer, Connection, DatabaseLost
from .queries import Query

T = TypeVar("T")

_LONGEST_QUEUE = 256


@dataclass(slots=True)
class _Visit:
    begun: bool = False


_visit: ContextVar[_Visit | None] = ContextVar("visit", default=None)


def join_crowd() -> None:
    """Makes this task and its children one request of the crowd.

    Its first use of the database is refused if the queue is long. No later one is, since by then it may have acted.
    """
    _visit.set(_Visit())


class Executor(ABC):
    """Runs queries: each in a transaction of its own, or all in one. A cancelled statement may still commit."""

    @abstractmethod
    async def _execute(self, query: Query, parameters: dict[str, Any]) -> Answer: ...

    async def rows(self, query: Query, /, **parameters: Any) -> list[tuple[Any, ...]]:
        return (await self._execute(query, parameters)).rows

    async def row(self, query: Query, /, **parameters: Any) -> tuple[Any, ...] | None:
        return next(iter((await self._execute(query, parameters)).rows), None)

    async def all(self, kind: type[T], query: Query, /, **parameters: Any) -> list[T]:
        """Each row as a struct whose fields are named as the columns are."""
        answer = await self._execute(query, parameters)
        return [msgspec.convert(dict(zip(answer.columns, row, strict=True)), kind) for row in answer.rows]

    async def one(self, kind: type[T], query: Query, /, **parameters: Any) -> T | None:
        return next(iter(await self.all(kind, query, **parameters)), None)

    async def run(self, query: Query, /, **parameters: Any) -> int:
        """The number of rows affected."""
        return (await self._execute(query, parameters)).affected


class _Transaction(Executor):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.over = False
        self._turn = trio.Lock()

    async def _execute(self, query: Query, parameters: dict[str, Any]) -> Answer:
        async with self._turn:
            if self.over:
                raise RuntimeError(f"{query.name} was run after its transaction had ended.")
            return await self.connection.execute(query, parameters)


class _Notices:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[str, str]:
        return await self._connection.notice()


class Database(Executor):
    def __init__(self, dsn: str, size: int, statement_seconds: float, wait_seconds: float) -> None:
        self.dsn = dsn
        self._statement_seconds = statement_seconds
        self._wait_seconds = wait_seconds
        self._places = trio.Semaphore(size)
        self._crowd_places = trio.Semaphore(size - size // 4)
        self._idle: list[Connection] = []  # A stack, so that a light load keeps to one warm backend.
        self._closed = False

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Executor]:
        connection = await self._take(visit := _visit.get())
        transaction = _Transaction(connection)
        try:
            await connection.command(b"BEGIN")
            yield transaction
            if connection.status == TransactionStatus.INERROR:  # COMMIT would roll back and report no error.
                raise psycopg.errors.InFailedSqlTransaction("A statement failed, so nothing was committed.")
            await connection.command(b"COMMIT", commits=connection.status == TransactionStatus.INTRANS)
        except Exception:
            if connection.status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(DatabaseLost):
                    await connection.command(b"ROLLBACK")
            raise
        finally:
            transaction.over = True
            self._give_back(connection, visit)

    @asynccontextmanager
    async def listen(self, *channels: str) -> AsyncIterator[AsyncIterator[tuple[str, str]]]:
        """Yields (channel, payload) for each NOTIFY from now on, and raises `DatabaseLost` once some may be missed."""
        connection = await Connection.open(self.dsn, self._statement_seconds)
        try:
            await connection.command(b";".join(b"LISTEN " + Identifier(name).as_bytes() for name in channels))
            yield _Notices(connection)
        finally:
            connection.close()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    async def _execute(self, query: Query, parameters: dict[str, Any]) -> Answer:
        connection = await self._take(visit := _visit.get())
        try:
            return await connection.execute(query, parameters)
        finally:
            self._give_back(connection, visit)

    async def _take(self, visit: _Visit | None) -> Connection:
        if not visit:
            return await self._connection()
        first, visit.begun = not visit.begun, True
        if first and self._crowd_places.statistics().tasks_waiting >= _LONGEST_QUEUE:
            raise _overloaded()
        try:
            await self._acquire(self._crowd_places)
        except DatabaseLost as lost:
            raise (_overloaded() if first else lost) from None
        try:
            return await self._connection()
        except BaseException:
            self._crowd_places.release()
            raise

    async def _acquire(self, places: trio.Semaphore) -> None:
        try:
            places.acquire_nowait()
        except trio.WouldBlock:
            with trio.move_on_after(self._wait_seconds) as waiting:
                await places.acquire()
            if waiting.cancelled_caught:
                raise DatabaseLost(f"No connection came free within {self._wait_seconds:g} s.") from None

    async def _connection(self) -> Connection:
        await self._acquire(self._places)
        try:
            if self._closed:
                raise DatabaseLost("The hub is stopping.")
            while self._idle:
                if not (connection := self._idle.pop()).dismissed:
                    return connection
                connection.close()
            return await Connection.open(self.dsn, self._statement_seconds)
        except BaseException:
            self._places.release()
            raise

    def _give_back(self, connection: Connection, visit: _Visit | None) -> None:
        if connection.reusable and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()
        self._places.release()
        if visit:
            self._crowd_places.release()


def _overloaded() -> Refusal:
    return Refusal(Code.OVERLOADED, "Too many requests are waiting for the hub's database.")


@asynccontextmanager
async def open_database(
    dsn: str, size: int = 8, *, statement_seconds: float = 30, wait_seconds: float = 5
) -> AsyncIterator[Database]:
    database = Database(dsn, size, statement_seconds, wait_seconds)
    try:
        yield database
    finally:
        database.close()
