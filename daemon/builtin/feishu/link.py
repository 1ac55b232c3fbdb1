"""The long connection, by which Feishu hands over events.

Three tasks share a connection. One pings. One reads, and gives the link up when even pings bring nothing back. One
takes whole payloads in order, and acknowledges each once the runner's journal has it. What is not acknowledged comes
again, and the hub records it once.
"""

import random
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

import httpx
import msgspec
import trio
from trio_websocket import WebSocketConnection

from gatepost.daemon.dial import open_websocket
from gatepost.plugin import InboundEvent, ToolError
from gatepost.protocol.codec import MALFORMED
from gatepost.protocol.errors import Code, Refusal

from .api import Api, Rejected, Timing
from .events import event_of
from .frames import CONTROL, DATA, LARGEST_PAYLOAD, Fragments, Frame, decode

_BACKLOG = 64
_PONG_SECONDS = 20
_REJECTED_SECONDS = 600  # The owner may put the app right in Feishu's console, which restarts nothing here.
_SHORTEST_PAUSE = 0.1


class Link:
    def __init__(self, api: Api, emit: Callable[[InboundEvent], Awaitable[None]]) -> None:
        self._api = api
        self._emit = emit
        self._timing = Timing()
        self._failures = 1  # In a row. Zero only after a connection that worked.
        self._last_logged = ""

    async def serve(self) -> None:
        """Reconnects for ever, whatever count of attempts the service suggests."""
        while True:
            try:
                await self._converse()
            except Rejected as error:
                self._log(f"No events will arrive. {error}")
                await trio.sleep(_REJECTED_SECONDS)
            except (Refusal, ToolError) as error:
                self._log(f"The long connection is down: {error}")
                await trio.sleep(max(_SHORTEST_PAUSE, self._pause()))
                self._failures += 1

    def _pause(self) -> float:
        if self._failures == 0:  # So that all apps do not return at once.
            return random.uniform(0, self._timing.reconnect_nonce)
        return min(2.0 ** min(self._failures, 10), self._timing.reconnect_interval) * random.uniform(0.5, 1)

    async def _converse(self) -> None:
        endpoint = await self._api.endpoint()
        self._timing = endpoint.timing or self._timing
        sending, receiving = trio.open_memory_channel[Frame](_BACKLOG)
        async with (
            open_websocket(endpoint.url, max_message_size=LARGEST_PAYLOAD) as connection,
            trio.open_nursery() as nursery,
        ):
            service = httpx.URL(endpoint.url).params.get("service_id", "")
            nursery.start_soon(self._ping, connection, int(service) if service.isdecimal() else 0)
            nursery.start_soon(self._acknowledge, connection, receiving)
            await self._read(connection, sending)

    @property
    def _ping_seconds(self) -> float:
        return max(_SHORTEST_PAUSE, self._timing.ping_interval)

    async def _ping(self, connection: WebSocketConnection, service: int) -> None:
        while True:
            await connection.send_message(Frame(service, CONTROL, {"type": "ping"}).encode())
            sent = trio.current_time()
            while (left := sent + self._ping_seconds - trio.current_time()) > 0:
                await trio.sleep(min(left, _PONG_SECONDS / 2))  # A pong may have shortened the interval.

    async def _read(self, connection: WebSocketConnection, whole: trio.MemorySendChannel[Frame]) -> None:
        fragments = Fragments()
        heard = False
        while True:
            patience = self._ping_seconds + min(3 * self._ping_seconds, _PONG_SECONDS)
            with trio.move_on_after(patience) as silence:
                message = await connection.get_message()
            if silence.cancelled_caught:
                raise Refusal(Code.TRANSPORT, f"Nothing came for {patience:g} s, not even a pong.")
            if not heard:
                heard, self._failures = True, 0
                self._log("The long connection is up.")
            try:
                frame = decode(message.encode() if isinstance(message, str) else message)
                if frame.method == CONTROL and frame.headers.get("type") == "pong":
                    with suppress(*MALFORMED):  # It need not carry any timing.
                        self._timing = msgspec.json.decode(frame.payload, type=Timing)
                elif frame.method == DATA and frame.headers.get("type") == "event":
                    payload = fragments.add(frame, trio.current_time())
                    if payload is not None:
                        await whole.send(replace(frame, payload=payload))
            except Refusal as refusal:
                self._log(f"A frame was skipped: {refusal.message}")

    async def _acknowledge(self, connection: WebSocketConnection, whole: trio.MemoryReceiveChannel[Frame]) -> None:
        async for frame in whole:
            started, code = trio.current_time(), 200
            try:
                if event := await event_of(frame.payload, self._api):
                    await self._emit(event)
            except (Refusal, ToolError) as error:
                self._log(f"An event was not taken, so Feishu will send it again: {error}")
                code = 500
            headers = frame.headers | {"biz_rt": str(round((trio.current_time() - started) * 1000))}
            await connection.send_message(replace(frame, headers=headers, payload=b'{"code":%d}' % code).encode())

    def _log(self, line: str) -> None:
        """An outage is one line, however many attempts it takes."""
        if line != self._last_logged:
            self._last_logged = line
            print(line, file=sys.stderr)
