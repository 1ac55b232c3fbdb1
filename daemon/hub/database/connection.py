"""One PostgreSQL connection under trio.

psycopg's async classes need asyncio, and a thread for each statement costs more than the statement. So psycopg
connects in a thread, and from then on this module drives libpq's non-blocking calls itself.

A statement is prepared when a connection first runs it. Two things would make it scan a growing table. PostgreSQL
keeps a plan made for a tiny table until the next ANALYZE, so plans are dropped once they are a second old. And it takes
any batch for 100 rows, for which a scan looks cheaper than the index, so the session's costs favour indexes.
"""

import itertools
import select
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import psycopg
import trio
from psycopg import abc, pq
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGresult

from gatepost.protocol.errors import Code, Refusal

from .queries import Query
from .values import BYTEA, LOADERS, as_text

_PLAN_SECONDS = 1.0
_BULKY_BYTES = 4 << 20
_DEFAULTS = {
    "application_name": "gatepost",
    "connect_timeout": 5,
    # A listener sends nothing, so only the kernel's probes can tell it that the server has gone.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
# The server's own deadlines end what a lost client left running, and free its locks.
_SESSION = """
    SET enable_seqscan = off; SET random_page_cost = 1.1;
    SET jit = off; SET timezone = 'UTC'; SET client_min_messages = error;
    SET statement_timeout = {0}; SET idle_in_transaction_session_timeout = {0};
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_READ_ONLY = "25006"
_PASSING = ("40", "53", "55P03", "57", "58", _READ_ONLY)
"""SQLSTATEs that are no fault of the statement: deadlock, no disk or memory, a timeout, I/O, a failover."""


class DatabaseLost(Refusal):
    """The database gave no answer that can be used. Unless `maybe_committed`, nothing was changed."""

    def __init__(self, cause: str, *, maybe_committed: bool = False) -> None:
        super().__init__(Code.DATABASE_UNAVAILABLE, f"The hub cannot use its database: {' '.join(cause.split())}")
        self.maybe_committed = maybe_committed


def connect(dsn: str) -> psycopg.Connection[Any]:
    """A plain, blocking connection."""
    try:
        given = conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):  # libpq's message would quote the DSN, password and all.
        given = None
    if given is None or ("://" in dsn and _spills_password(given)):
        raise Refusal(
            Code.SETTING_INVALID,
            "The database's DSN is malformed.",
            "Write it as postgresql://USER:PASSWORD@HOST/NAME, with the password percent-encoded.",
        )
    settings: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, context=LOADERS, **settings)
    except psycopg.Error as error:
        cause = str(error)
    raise DatabaseLost(cause)  # Outside the handler, as psycopg's error carries the password.


def _spills_password(fields: dict[str, Any]) -> bool:
    """An unescaped @ or / in a URL's password puts the rest of it in the fields that libpq's errors quote."""
    values = (str(fields.get(key, "")) for key in ("host", "port", "dbname"))
    return any("@" in value and not value.startswith("/") for value in values)


@dataclass(frozen=True, slots=True)
class _Prepared:
    name: bytes
    formats: list[int]
    columns: tuple[str, ...]
    loader: abc.Transformer


@dataclass(slots=True)
class Answer:
    rows: list[tuple[Any, ...]]
    columns: tuple[str, ...]
    affected: int


class Connection:
    """Runs one statement at a time. Cancelling one closes the connection, and the statement may still commit."""

    def __init__(self, connection: psycopg.Connection[Any], deadline: float) -> None:
        self._connection = connection
        self._pq = connection.pgconn
        self._pq.nonblocking = 1
        self._deadline = deadline
        self._prepared: dict[bytes, _Prepared] = {}
        self._numbers = itertools.count()
        self._planned = trio.current_time()
        self._bulky = False
        self._poll = select.poll()
        self._poll.register(self._pq.socket, select.POLLIN)

    @classmethod
    async def open(cls, dsn: str, deadline: float) -> Self:
        self = cls(await trio.to_thread.run_sync(connect, dsn, abandon_on_cancel=True), deadline)
        try:
            await self.command(_SESSION.format(round((deadline + 1) * 1000)).encode())
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        self._connection.close()

    @property
    def status(self) -> int:
        """A `pq.TransactionStatus`; `UNKNOWN` once closed."""
        return self._pq.transaction_status

    @property
    def reusable(self) -> bool:
        # libpq never shrinks a buffer that a large value has grown.
        return self.status == pq.TransactionStatus.IDLE and not self._bulky

    @property
    def dismissed(self) -> bool:
        """A server speaks unasked only to say goodbye."""
        return bool(self._poll.poll(0))

    async def command(self, sql: bytes, *, commits: bool = False) -> None:
        await self._exchange(commits, self._pq.send_query, sql)

    async def execute(self, query: Query, parameters: dict[str, Any]) -> Answer:
        prepared = self._prepared.get(query.sql) or await self._prepare(query)
        try:
            values = [
                value if (value := parameters[name]) is None or binary else as_text(value)
                for name, binary in zip(query.parameters, prepared.formats, strict=True)
            ]
        except KeyError as missing:
            raise TypeError(f"{query.name} needs the parameter {missing}.") from None
        if (now := trio.current_time()) > self._planned + _PLAN_SECONDS:
            self._planned = now
            await self.command(b"DISCARD PLANS")
        self._bulky |= sum(map(len, filter(None, values))) > _BULKY_BYTES
        commits = self.status == pq.TransactionStatus.IDLE
        result = await self._exchange(
            commits, self._pq.send_query_prepared, prepared.name, values, prepared.formats, pq.Format.BINARY
        )
        rows: list[tuple[Any, ...]] = []
        if result.ntuples:
            prepared.loader.set_pgresult(result, set_loaders=False)
            rows = prepared.loader.load_rows(0, result.ntuples, tuple)
            prepared.loader.set_pgresult(None, set_loaders=False)
        return Answer(rows, prepared.columns, result.command_tuples or 0)

    async def notice(self) -> tuple[str, str]:
        """The channel and payload of the next NOTIFY."""
        try:
            await trio.lowlevel.checkpoint()
            while not (notice := self._pq.notifies()):
                await trio.lowlevel.wait_readable(self._pq.socket)
                self._pq.consume_input()
        except psycopg.OperationalError as error:
            raise DatabaseLost(str(error)) from None
        return notice.relname.decode(), notice.extra.decode()

    async def _prepare(self, query: Query) -> _Prepared:
        name = b"q%d" % next(self._numbers)  # A cancellation can leave a name taken and never recorded.
        await self._exchange(False, self._pq.send_prepare, name, query.sql)
        shape = await self._exchange(False, self._pq.send_describe_prepared, name)
        formats = [int(shape.param_type(index) == BYTEA) for index in range(shape.nparams)]
        columns = tuple((shape.fname(index) or b"").decode() for index in range(shape.nfields))
        loader = Transformer(self._connection)
        loader.set_loader_types([shape.ftype(index) for index in range(shape.nfields)], pq.Format.BINARY)
        self._prepared[query.sql] = prepared = _Prepared(name, formats, columns, loader)
        return prepared

    async def _exchange(self, commits: bool, send: Callable[..., None], *arguments: Any) -> PGresult:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            send(*arguments)  # First, so that the server works while the deadline is set up.
            with trio.move_on_after(self._deadline) as waiting:
                result = await self._result()
            if waiting.cancelled_caught:
                raise psycopg.OperationalError(f"It did not answer within {self._deadline:g} s.")
        except psycopg.OperationalError as error:
            self.close()
            raise DatabaseLost(str(error), maybe_committed=commits) from None
        except BaseException:
            self.close()
            raise
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise self._explain(error_from_result(result), commits)
        return result

    async def _result(self) -> PGresult:
        connection = self._pq
        while connection.flush():
            await trio.lowlevel.wait_writable(connection.socket)
        results: list[PGresult] = []
        reads = 0
        while True:
            while connection.is_busy():
                await trio.lowlevel.wait_readable(connection.socket)
                connection.consume_input()
                reads += 1
            if (result := connection.get_result()) is None:
                self._bulky |= reads > _BULKY_BYTES >> 17  # A read brings about a socket buffer.
                return results[-1]  # A commit can fail after the rows were sent.
            results.append(result)

    def _explain(self, error: psycopg.Error, commits: bool) -> Exception:
        state, cause = error.sqlstate or "", error.diag.message_primary or str(error)
        if error.diag.severity_nonlocalized != "ERROR":
            self.close()
            return DatabaseLost(cause, maybe_committed=commits)
        if state == _READ_ONLY:
            self.close()  # The next connection may find the new primary.
        if state.startswith(_PASSING):
            return DatabaseLost(cause)
        if state in ("22P05", "22021"):
            return Refusal(Code.INVALID_REQUEST, "A text value holds a NUL character, or is not valid Unicode.")
        return error
