"""Parses an agent's request. A large one is parsed in a thread, so that other calls go on meanwhile."""

from typing import Any

import trio

from gatepost.protocol.codec import parse_json

_INLINE_BYTES = 1024 * 1024
_one_at_a_time = trio.CapacityLimiter(1)  # More threads would only leave the event loop less of the interpreter.


async def parse_request(body: bytes, max_depth: int) -> Any:
    if len(body) <= _INLINE_BYTES:
        return parse_json(body, max_depth)
    return await trio.to_thread.run_sync(parse_json, body, max_depth, limiter=_one_at_a_time)
