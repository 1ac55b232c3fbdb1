"""JSON-RPC with a Streamable HTTP server, of either era.

Each message is one POST, never repeated or redirected. httpx reports the moment at which it is about to write a
request's headers, on a connection that is already open, and that is where the guard runs.
"""

import base64
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx
import msgspec
import trio

from gatepost.daemon.actors.supervisor import Backoff
from gatepost.daemon.outbound import http_client, transport_refusal
from gatepost.protocol import mcp
from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.errors import Code, Refusal

from .lines import Lines, Stub
from .peer import LOST, Answer, Exchange, Listener, Peer, Unsent

_FAILURES = (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, trio.BrokenResourceError)
_EVENTS = "text/event-stream"
_SESSION = "Mcp-Session-Id"
_PLAIN = re.compile(r"(?!=\?base64\?)(?:[!-~](?:[ -~]*[!-~])?)?")
_KEEP_ALIVE = 4  # Under the 5 s of Node and uvicorn: a request that crossed their close would end as uncertain.


class HttpPeer(Peer):
    def __init__(
        self, listener: Listener, nursery: trio.Nursery, limit: int, client: httpx.AsyncClient, url: str
    ) -> None:
        super().__init__(listener, nursery, limit)
        self._client, self._url = client, url
        self._session: str | None = None
        self._ended = trio.Event()
        self.failure = Refusal(Code.TRANSPORT, "The server ended the session.")

    async def serve(self) -> None:
        """Returns when the server cannot be reached, or has forgotten the session, and no call is left open."""
        await self._ended.wait()
        for exchange in [exchange for exchange in self._open.values() if exchange.guard]:
            with suppress(Refusal), trio.move_on_after(5):
                await exchange.wait()

    async def watch(self) -> None:
        backoff = Backoff(0.2, 30)
        while not self.closed:
            try:
                async with self._client.stream("GET", self._url, headers=self._headers()) as response:
                    if response.status_code != 200:
                        return  # It offers no such stream.
                    await self._read_events(response, None)
            except httpx.ConnectError as error:
                self._fail(transport_refusal(error, self._url))
            except _FAILURES:
                pass
            await backoff.sleep()
            with suppress(Unsent):
                await self.request("ping", {})  # If the server restarted, this finds out before a call does.

    async def leave(self) -> None:
        if self._session and not self.closed:
            with trio.move_on_after(1, shield=True), suppress(*_FAILURES):
                async with self._client.stream("DELETE", self._url, headers=self._headers()):
                    pass

    async def _transmit(self, exchange: Exchange, message: Json, headers: dict[str, str] | None) -> None:
        # A request runs in a task of the peer's, so that closing the peer answers its caller at once.
        scope = trio.CancelScope()
        self._nursery.start_soon(self._carry, exchange, message, headers or {}, scope)
        try:
            await exchange.wait()
        finally:
            scope.deadline = trio.current_time() + (1 if exchange.answered else 0)  # A drained connection is reused.

    async def _tell(self, message: Json) -> None:
        with trio.move_on_after(30):
            await self._post(Exchange(None, None), message, {})

    def _cancel(self, request_id: int) -> None:
        if self.version and not self.closed:  # For a modern server, closing the stream has said it.
            self._nursery.start_soon(self.notify, "notifications/cancelled", {"requestId": request_id})

    async def _carry(self, exchange: Exchange, message: Json, headers: dict[str, str], scope: trio.CancelScope) -> None:
        with scope:
            await self._post(exchange, message, headers)

    async def _post(self, exchange: Exchange, message: Json, headers: dict[str, str]) -> None:
        async def trace(event: str, details: dict[str, Any]) -> None:
            if event.endswith("send_request_headers.started") and details["request"].method == b"POST":
                if exchange.answered:
                    raise Unsent
                if exchange.guard:
                    exchange.guard()
                exchange.sent = True

        headers = self._headers() | _envelope(message) | headers | {"Content-Type": "application/json"}
        try:
            async with self._client.stream(
                "POST", self._url, content=to_json(message), headers=headers, extensions={"trace": trace}
            ) as response:
                if message.get("method") == "initialize":
                    self._session = response.headers.get(_SESSION)
                await self._read(response, exchange)
        except Refusal as refusal:
            exchange.refuse(refusal)
        except _FAILURES as error:
            if not exchange.sent:
                self._fail(transport_refusal(error, self._url))
                exchange.refuse(Unsent(self.failure.message))
        exchange.keep(LOST)

    async def _read(self, response: httpx.Response, exchange: Exchange) -> None:
        status = response.status_code
        if status == 404 and self._session:
            self._fail(self.failure)
        if status == 200 and response.headers.get("Content-Type", "").startswith(_EVENTS):
            await self._read_events(response, exchange)
            return
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > self._limit:
                exchange.keep(Answer(fault=Code.RESULT_TOO_LARGE))
                return
        if status < 300:
            self._receive(bytes(body))
            exchange.keep(Answer(fault=Code.RESULT_INVALID) if body else LOST)
        else:  # A gateway's 5xx says nothing of what the server behind it did.
            fault = Code.NOT_STARTED if status < 500 and status not in (408, 499) else Code.UNCERTAIN
            exchange.keep(Answer(error=_error_in(body), fault=fault, status=status))

    async def _read_events(self, response: httpx.Response, exchange: Exchange | None) -> None:
        lines, data = Lines(self._limit), bytearray()
        async for chunk in response.aiter_raw():
            for line in lines.feed(chunk):
                if isinstance(line, Stub) or len(data) > self._limit:
                    if exchange:
                        exchange.keep(Answer(fault=Code.RESULT_TOO_LARGE))
                    return
                if line.startswith(b"data:"):
                    data += line[5:]
                elif data and not line.strip():
                    self._receive(bytes(data))
                    data.clear()

    def _headers(self) -> dict[str, str]:
        known = {_SESSION: self._session, "MCP-Protocol-Version": self.version}
        return {name: value for name, value in known.items() if value}

    def _fail(self, failure: Refusal) -> None:
        self.closed, self.failure = True, failure
        self._ended.set()


@asynccontextmanager
async def open_client(headers: Mapping[str, str]) -> AsyncIterator[httpx.AsyncClient]:
    fixed = {"Accept": f"application/json, {_EVENTS}", "Accept-Encoding": "identity"}
    async with http_client(
        headers={name.encode(): value.encode() for name, value in {**headers, **fixed}.items()},
        timeout=httpx.Timeout(None, connect=10),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_KEEP_ALIVE),
    ) as client:
        yield client


def mirrored_headers(schema: Any, arguments: Any) -> dict[str, str]:
    """The arguments that a modern server's schema asks to see as headers too."""
    headers: dict[str, str] = {}
    if isinstance(schema, dict) and isinstance(arguments, dict):
        for key, inner in schema.get("properties", {}).items():
            value, name = arguments.get(key), inner.get("x-mcp-header") if isinstance(inner, dict) else None
            if isinstance(name, str) and is_header_name(name) and isinstance(value, str | int):
                headers[f"Mcp-Param-{name}"] = _encoded(value if isinstance(value, str) else to_json(value).decode())
            headers |= mirrored_headers(inner, value)
    return headers


def is_header_name(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)(?!(content-length|transfer-encoding)\Z)[!#$%&'*+.^_`|~0-9a-z-]+", name, re.ASCII))


def _envelope(message: Json) -> dict[str, str]:
    params = message.get("params", {})
    if mcp.META_VERSION not in params.get("_meta", {}):
        return {}
    headers = {"MCP-Protocol-Version": mcp.MODERN, "Mcp-Method": message["method"]}
    return headers | ({"Mcp-Name": _encoded(params["name"])} if "name" in params else {})


def _encoded(value: str) -> str:
    return value if _PLAIN.fullmatch(value) else f"=?base64?{base64.b64encode(value.encode()).decode()}?="


def _error_in(body: bytearray) -> bytes:
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        return bytes(msgspec.json.decode(body, type=dict[str, msgspec.Raw]).get("error", b""))
    return b""
