"""Tells a client that its tools have changed: on a legacy GET stream, or a modern `subscriptions/listen`."""

from collections.abc import Awaitable, Callable

import trio

from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.mcp import META_SUBSCRIPTION, RequestId, notification

from ..agents import list_tools
from .exchange import Exchange

_HEARTBEAT_SECONDS = 20


async def stream_notices(exchange: Exchange, subscription: RequestId | None, wanted: bool) -> None:
    """Streams until the caller hangs up, its token dies or the hub stops."""
    hub, device = exchange.hub, exchange.agent.device
    listeners, limit = hub.mcp.listeners, hub.settings.max_in_flight
    if listeners[device] >= limit:
        raise Refusal(Code.OVERLOADED, f"The device has as many listeners as max_in_flight ({limit}).")
    listeners[device] += 1
    try:
        changed = hub.authorities.changed(device)
        tools = await _listing(exchange)  # Before the stream opens, so that no later change is missed.
        tag: Json = {}
        if subscription is None:
            await exchange.emit()
        else:
            tag = {"_meta": {META_SUBSCRIPTION: subscription}}
            honoured = {"notifications": {"toolsListChanged": True} if wanted else {}}
            await exchange.emit(notification("notifications/subscriptions/acknowledged", tag | honoured))
        notice = [notification("notifications/tools/list_changed", tag)] if wanted else []
        async with trio.open_nursery() as nursery:

            async def end_after(wait: Callable[[], Awaitable[None]]) -> None:
                await wait()
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_after, exchange.hung_up)
            nursery.start_soon(end_after, hub.stopping.wait)
            await end_after(lambda: _watch(exchange, changed, tools, notice))
    finally:
        listeners[device] -= 1
        if not listeners[device]:
            del listeners[device]


async def _watch(exchange: Exchange, changed: trio.Event, tools: list[tuple[str, str]], notice: list[Json]) -> None:
    """Returns when the token is dead. It looks at each heartbeat too, since nothing announces an expiry."""
    while True:
        with trio.move_on_after(_HEARTBEAT_SECONDS):
            await changed.wait()
        changed, before = exchange.hub.authorities.changed(exchange.agent.device), tools
        try:
            with trio.CancelScope(shield=True):  # A cancelled query would cost its connection.
                await exchange.check_token()
                tools = await _listing(exchange)
        except Refusal as refusal:
            if refusal.code is Code.UNAUTHORIZED:
                return
        await exchange.emit(*(notice if tools != before else []))


async def _listing(exchange: Exchange) -> list[tuple[str, str]]:
    tools = await list_tools(exchange.hub, exchange.agent, exchange.plugin)
    return [(name, served.authority.tool.contract) for name, served in tools]
