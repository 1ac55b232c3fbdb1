"""`tools/call`: starts a call, and waits for it while relaying progress and watching for a cancellation.

Watching takes several tasks, which would cost a quick read more than all else here. So a read first gets a moment in
which nothing is watched. A write never does: waiting for its result marks that as collected, which must not happen
once its caller has gone.
"""

import math
from collections import deque

import trio

from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Progress
from gatepost.protocol.mcp import MODERN, RequestId, RpcCode, RpcError, notification
from gatepost.protocol.mcp_mirrors import check_mirrors
from gatepost.protocol.mcp_requests import CallMeta, CallParams, id_of, idempotency_key, traceparent, typed
from gatepost.protocol.mcp_shapes import check_answerable, legacy_result
from gatepost.protocol.provider import META_KEY
from gatepost.protocol.results import needs_input

from ..authority import Served
from ..calls import CallRequest, cancel_call, start_call, wait_for
from ..outcomes import Outcome, Pending
from .exchange import Exchange

_UNWATCHED_SECONDS = 0.1
_QUEUED_PROGRESS = 64
_NO_META = CallMeta()


class _Ticker:
    """A call's progress, as notifications. A caller that reads too slowly misses the older ones."""

    def __init__(self, token: RequestId) -> None:
        self._token = token
        self._last = -math.inf
        self._queue: deque[Json] = deque(maxlen=_QUEUED_PROGRESS)
        self._reader = trio.lowlevel.ParkingLot()

    def add(self, progress: Progress) -> None:
        # MCP wants a rising count, and a provider may start from 0 after the ticks of an approval.
        self._last = max(progress.progress, math.nextafter(self._last, math.inf))
        params: Json = {"progressToken": self._token, "progress": self._last}
        if progress.total is not None:
            params["total"] = progress.total
        if progress.message is not None:
            params["message"] = progress.message
        self._queue.append(notification("notifications/progress", params))
        self._reader.unpark()

    def take(self) -> list[Json]:
        queued = list(self._queue)
        self._queue.clear()
        return queued

    async def relay(self, exchange: Exchange) -> None:
        while True:
            while not self._queue:
                await self._reader.park()
            exchange.held = self.take()  # They go out with the answer if this is cancelled.
            await exchange.emit(*exchange.held)
            exchange.held = []


async def call_tool(exchange: Exchange, request_id: RequestId, params: Json, version: str) -> Json | None:
    """The tool's result, or None if the caller cancelled or hung up."""
    call, fields, modern = typed(params, CallParams), exchange.fields, version == MODERN
    meta, arguments = call.meta or _NO_META, call.arguments or {}
    ticker = _Ticker(meta.progress_token) if meta.progress_token is not None and exchange.takes_events else None

    def vet(served: Served) -> None:
        check_mirrors(bytes(served.contract.input_schema), arguments, fields)

    request = CallRequest(
        exchange.agent,
        tool=call.name,
        plugin=exchange.plugin,
        arguments=arguments,
        idempotency_key=idempotency_key(meta, fields),
        input_responses=call.input_responses,
        request_state=call.request_state,
        client_capabilities=meta.capabilities if modern else None,
        traceparent=traceparent(meta, fields),
        on_progress=ticker.add if ticker else None,
        vet=vet if modern else None,
    )
    cancelled, cancellable = trio.Event(), exchange.hub.mcp.cancellable
    key = exchange.agent.lineage, fields.get(b"mcp-session-id", b""), request_id
    cancellable.setdefault(key, []).append(cancelled)
    try:
        outcome = await _outcome(exchange, request, ticker, cancelled, modern)
    finally:
        cancellable[key].remove(cancelled)
        if not cancellable[key]:
            del cancellable[key]
    if outcome is None:
        return None
    if ticker:
        exchange.held += ticker.take()
    result = outcome.tool_result(exchange.hub)
    if outcome.code in (Code.UNKNOWN_TOOL, Code.INVALID_REQUEST):
        raise RpcError(RpcCode.INVALID_PARAMS, result["content"][0]["text"], {META_KEY: result["_meta"][META_KEY]})
    if not modern:
        return legacy_result(result, version)
    if needs_input(result):
        check_answerable(result, meta.capabilities or {})
    return result


def cancel_request(exchange: Exchange, params: Json) -> None:
    """Acts on `notifications/cancelled` only if it can mean one call, and that call is the sender's own."""
    session, request_id = exchange.fields.get(b"mcp-session-id"), id_of({"id": params.get("requestId")})
    if session and request_id is not None:
        calls = exchange.hub.mcp.cancellable.get((exchange.agent.lineage, session, request_id), ())
        if len(calls) == 1:
            calls[0].set()


async def _outcome(
    exchange: Exchange, request: CallRequest, ticker: _Ticker | None, cancelled: trio.Event, modern: bool
) -> Outcome | None:
    try:
        pending = await start_call(exchange.hub, request)
    except Refusal as refusal:
        if refusal.code is Code.UNAUTHORIZED:
            raise
        return Outcome.refused(refusal)
    if not pending.kept:
        with trio.move_on_after(_UNWATCHED_SECONDS):
            await pending.ended.wait()
        if pending.ended.answered:
            return await wait_for(exchange.hub, pending)
    return await _watch(exchange, pending, ticker, cancelled, modern)


async def _watch(
    exchange: Exchange, pending: Pending, ticker: _Ticker | None, cancelled: trio.Event, modern: bool
) -> Outcome | None:
    outcome: Outcome | None = None
    failure: Refusal | None = None

    async def notice_hang_up() -> None:
        await exchange.hung_up()
        if modern:  # To a legacy client, a lost connection is no cancellation.
            cancelled.set()
        nursery.cancel_scope.cancel()

    async def notice_cancellation() -> None:
        await cancelled.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(notice_hang_up)
        nursery.start_soon(notice_cancellation)
        if ticker:
            nursery.start_soon(ticker.relay, exchange)
        try:
            outcome = await wait_for(exchange.hub, pending)
        except Refusal as refusal:
            failure = refusal  # Raised outside the nursery, which would wrap it.
        nursery.cancel_scope.cancel()
    if failure:
        raise failure
    if outcome is None and cancelled.is_set():
        await cancel_call(exchange.hub, exchange.agent, pending.id)
    return outcome
