"""Closed-loop load on an MCP endpoint on loopback. Every call has its own text, and every reply is checked.

It speaks HTTP on bare asyncio streams: an ordinary client costs more for each call than the products do, and would
share their cores.
"""

import asyncio
import itertools
import statistics
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import msgspec

from gatepost import AsyncClient

_PATIENCE = 120


class WrongReply(Exception):
    pass


@dataclass(frozen=True)
class Target:
    url: str
    tool: str = "echo"
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    calls_a_second: float
    median_ms: float


class Caller:
    """One connection, with one legacy session: the era that every product speaks."""

    def __init__(self, target):
        self._target, self._address = target, urlsplit(target.url)
        if self._address.hostname != "127.0.0.1":
            raise ValueError("Load goes to loopback alone.")
        self._ids = itertools.count()
        self._reader = self._writer = None
        self._head = f"POST {self._address.path} HTTP/1.1\r\nHost: {self._address.netloc}\r\n".encode()
        self._add_headers({"Content-Type": "application/json", "Accept": "application/json, text/event-stream"})
        self._add_headers(target.headers)

    async def open(self):
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
        result, fields = await self.request("initialize", hello)
        self._add_headers({"MCP-Protocol-Version": result["protocolVersion"]})
        if session := fields.get(b"mcp-session-id"):
            self._add_headers({"Mcp-Session-Id": session.decode()})
        await self._post({"jsonrpc": "2.0", "method": "notifications/initialized"})
        await self.request("tools/list", {})

    def close(self):
        if self._writer:
            self._writer.close()
        self._writer = None

    async def echo(self, text):
        result, _ = await self.request("tools/call", {"name": self._target.tool, "arguments": {"text": text}})
        check_echo(result, text)

    async def request(self, method, params):
        request_id = next(self._ids)
        fields, body = await self._post({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        documents = [body]
        if b"event-stream" in fields.get(b"content-type", b""):
            documents = [line[5:] for line in body.split(b"\n") if line.startswith(b"data:") and line[5:].strip()]
        for message in map(msgspec.json.decode, documents):
            if message.get("id") == request_id and "result" in message:
                return message["result"], fields
        raise WrongReply(f"{method} got {body[:300]!r}")

    async def _post(self, message):
        if self._writer is None or self._reader.at_eof():
            self.close()
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._address.port, limit=1 << 25)
        body = msgspec.json.encode(message)
        self._writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))
        status, *lines = (await self._reader.readuntil(b"\r\n\r\n"))[:-4].split(b"\r\n")
        fields = {name.lower(): value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        if b"transfer-encoding" in fields:
            chunks = []
            while size := int(await self._reader.readline(), 16):
                chunks.append((await self._reader.readexactly(size + 2))[:-2])
            await self._reader.readline()
            body = b"".join(chunks)
        else:
            body = await self._reader.readexactly(int(fields.get(b"content-length", 0)))
        if fields.get(b"connection") == b"close":
            self.close()
        if status.split()[1] not in (b"200", b"202"):
            raise WrongReply(f"{status.decode()}: {body[:300]!r}")
        return fields, body

    def _add_headers(self, headers):
        self._head += "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def check_echo(result, text):
    if result.get("isError") or [part.get("text") for part in result.get("content", [])] != [text]:
        raise WrongReply(f"{text[:20]!r} was answered with {str(result)[:300]}")


def texts(size):
    """Endless different texts of this size."""
    padding = ("the quick brown fox " * (size // 20 + 1))[: size - 10]
    return (f"{number:09d} {padding}" for number in itertools.count())


def run_load(target, *, callers, seconds, size=64):
    """Measures for `seconds`, after warming up for a quarter of that. One wrong reply fails the run."""
    return _run(_over_http(target, callers), seconds, size)


def run_client_load(url, token, tool, *, callers, seconds):
    """The same, with every call in flight on one of Gatepost's own clients."""
    return _run(_over_client(url, token, tool, callers), seconds, 64)


@asynccontextmanager
async def _over_http(target, count):
    callers = [Caller(target) for _ in range(count)]
    try:
        for caller in callers:
            await caller.open()
        yield [caller.echo for caller in callers]
    finally:
        for caller in callers:
            caller.close()


@asynccontextmanager
async def _over_client(url, token, tool, count):
    async with AsyncClient(url, token) as client:

        async def echo(text):
            check_echo((await client.call(tool, {"text": text})).result, text)

        yield [echo] * count


def _run(opening, seconds, size):
    async def run():
        supply = texts(size)
        async with asyncio.timeout(2 * seconds + _PATIENCE), opening as echoes:
            await _phase(echoes, seconds / 4, supply)
            return await _phase(echoes, seconds, supply)

    return asyncio.run(run())


async def _phase(echoes, seconds, supply):
    latencies, began = [], time.perf_counter()

    async def call_in_turn(echo):
        for text in supply:
            sent = time.perf_counter()
            await echo(text)
            latencies.append((now := time.perf_counter()) - sent)
            if now - began >= seconds:
                return

    await asyncio.gather(*map(call_in_turn, echoes))
    return Sample(len(latencies) / (time.perf_counter() - began), statistics.median(latencies) * 1000)
