"""JSON-RPC over a child process's pipes.

Writes never block, so it is known exactly which requests have begun to leave. A request that the pipe had no room for
stays unsent, and meets its guard again when there is room. A lone request is written at once; those that come while
others are under way wait for the writer's turn, and share one system call.
"""

import os
from collections import deque
from contextlib import suppress
from typing import cast

import trio

from gatepost.protocol import mcp
from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.errors import Refusal

from ..sandbox import Process
from .lines import Lines
from .peer import LOST, Exchange, Listener, Peer, Unsent

_CHUNK = 256 * 1024
_MOST_BUFFERS = 512  # Below IOV_MAX.
_ALONE = 2  # The request itself, and perhaps a standing subscription.


class StdioPeer(Peer):
    def __init__(self, listener: Listener, nursery: trio.Nursery, limit: int, process: Process) -> None:
        super().__init__(listener, nursery, limit)
        self._input = cast(trio.lowlevel.FdStream, process.stdin).fileno()
        self._output = cast(trio.lowlevel.FdStream, process.stdout).fileno()
        self._queue: deque[tuple[Exchange, bytes | memoryview]] = deque()
        self._writer = trio.lowlevel.ParkingLot()
        self._reading = trio.CancelScope()

    async def serve(self) -> None:
        """Returns when the provider's output ends."""
        self._nursery.start_soon(self._write)
        lines = Lines(self._limit)
        try:
            with self._reading:
                while True:
                    await trio.lowlevel.wait_readable(self._output)
                    with suppress(BlockingIOError):
                        if not (chunk := os.read(self._output, _CHUNK)):
                            return
                        for line in lines.feed(chunk):
                            self._receive(line)
        finally:
            self.close()

    async def _transmit(self, exchange: Exchange, message: Json, headers: dict[str, str] | None) -> None:
        self._enqueue(exchange, message)

    async def _tell(self, message: Json) -> None:
        if not self.closed:
            self._enqueue(exchange := Exchange(None, None), message)
            with suppress(Unsent):
                await exchange.wait()

    def _cancel(self, request_id: int) -> None:
        if not self.closed:
            self._enqueue(Exchange(None, None), mcp.notification("notifications/cancelled", {"requestId": request_id}))

    def close(self) -> None:
        super().close()
        self._abandon()

    def _enqueue(self, exchange: Exchange, message: Json) -> None:
        self._queue.append((exchange, to_json(message) + b"\n"))
        if len(self._queue) == 1:
            if len(self._open) <= _ALONE:
                self._flush()
            if self._queue:
                self._writer.unpark()

    async def _write(self) -> None:
        while True:
            while not self._queue:
                await self._writer.park()
            self._flush()
            if self._queue:
                await trio.lowlevel.wait_writable(self._input)

    def _flush(self) -> None:
        batch = self._next_batch()
        try:
            written = os.writev(self._input, [data for _, data in batch]) if batch else 0
        except BlockingIOError:
            written = 0
        except OSError:
            self._queue.extendleft(reversed(batch))
            self._abandon()
            self._reading.deadline = trio.current_time() + 1  # Answers that it wrote before it ended still count.
            return
        left: list[tuple[Exchange, bytes | memoryview]] = []
        for exchange, data in batch:
            exchange.sent = exchange.sent or written > 0
            if written < len(data):
                left.append((exchange, memoryview(data)[written:]))
            elif exchange.id is None:
                exchange.keep(LOST)
            written = max(0, written - len(data))
        self._queue.extendleft(reversed(left))

    def _next_batch(self) -> list[tuple[Exchange, bytes | memoryview]]:
        batch: list[tuple[Exchange, bytes | memoryview]] = []
        size = 0
        while self._queue and size < _CHUNK and len(batch) < _MOST_BUFFERS:
            exchange, data = self._queue.popleft()
            if not exchange.sent:
                try:
                    if exchange.guard and not exchange.answered:
                        exchange.guard()
                except Refusal as refusal:
                    exchange.refuse(refusal)
                if exchange.answered:
                    continue
            batch.append((exchange, data))
            size += len(data)
        return batch

    def _abandon(self) -> None:
        self.closed = True
        while self._queue:
            exchange, _ = self._queue.popleft()
            if not exchange.sent or exchange.id is None:
                exchange.refuse(Unsent())
