"""A client's requests, across as many connections as it takes. This decides what is ever sent twice."""

import os
import threading
import weakref
from collections.abc import Callable

import msgspec

from gatepost.capabilities.trust import origin_of
from gatepost.protocol.codec import MALFORMED
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.multiplex import UNREAD
from gatepost.protocol.work import SOCKET_PATH

from .connection import Connection, Exchange
from .waiters import Waiter

_SENDS = 3


class _Refused(msgspec.Struct):
    code: Code
    message: str
    remedy: str = ""
    id: str | None = None


class Channel:
    def __init__(self, url: str | None, token: str | None, make_waiter: Callable[[], Waiter]) -> None:
        origin = origin_of(_given(url, "URL").rstrip("/").removesuffix("/mcp"))
        self._url, self._token = "ws" + origin.removeprefix("http") + SOCKET_PATH, _given(token, "TOKEN")
        if not (self._token.isascii() and self._token.isprintable()):
            raise Refusal(Code.UNAUTHORIZED, "The token holds characters that no token has.")
        self._make_waiter = make_waiter
        self._lock = threading.Lock()
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._current = self._connect()
        self._closing = weakref.finalize(self, _close_all, self._connections)

    def close(self) -> None:
        self._closing()

    async def ask(self, head: str, body: bytes, repeatable: bool) -> bytes:
        """The answer's body. A request that the hub may have acted on is sent again only if it is `repeatable`."""
        doubted = False
        for _ in range(_SENDS):
            exchange = await self._exchange(head, body)
            if exchange.status and exchange.status != UNREAD:
                return exchange.body if exchange.status < "300" else _recorded_call(exchange.body)
            doubted |= exchange.sent
            if exchange.failure and not (exchange.sent and repeatable and self._closing.alive):
                break
        failure = exchange.failure or Refusal(Code.TRANSPORT, "The hub is stopping.", "Try again shortly.")
        if doubted and not repeatable:
            why = f"{failure.message} The hub may have acted on the request, so it was not sent again."
            raise Refusal(Code.UNCERTAIN, why, "Find out first, from the session or from `gatepost calls`.")
        raise Refusal(failure.code, failure.message, failure.remedy)

    async def _exchange(self, head: str, body: bytes) -> Exchange:
        exchange = Exchange(self._make_waiter())
        while True:
            if not self._closing.alive:
                raise Refusal(Code.TRANSPORT, "The client was closed.", "Make a new one.")
            if (connection := self._current).submit(head, body, exchange):
                break
            with self._lock:
                if self._current is connection:
                    self._current = self._connect()
        try:
            await exchange.waiter.wait()
        except BaseException:
            connection.abandon(exchange)
            raise
        return exchange

    def _connect(self) -> Connection:
        self._connections.add(connection := Connection(self._url, self._token))
        return connection


def _recorded_call(body: bytes) -> bytes:
    """A refusal is raised, unless the hub recorded it as a call. That is an outcome like any other."""
    try:
        refused = msgspec.json.decode(body, type=_Refused)
    except MALFORMED as error:
        raise Refusal(Code.PROTOCOL, f"The hub's refusal cannot be read: {error}") from None
    if refused.id is None:
        raise Refusal(refused.code, refused.message, refused.remedy)
    return body


def _given(value: str | None, name: str) -> str:
    if found := (os.environ.get(f"GATEPOST_{name}", "") if value is None else value).strip():
        return found
    raise Refusal(Code.SETTING_INVALID, f"The client has no {name.lower()}.", f"Pass one, or set GATEPOST_{name}.")


def _close_all(connections: weakref.WeakSet[Connection]) -> None:
    for connection in list(connections):
        connection.close()
