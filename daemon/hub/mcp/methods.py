"""The methods that each era has."""

import msgspec

from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.errors import Code
from gatepost.protocol.mcp import IMPLEMENTATION, META_SUBSCRIPTION, MODERN, RpcCode, RpcError, RpcMessage, answer
from gatepost.protocol.mcp_requests import VERSIONS, typed
from gatepost.protocol.mcp_shapes import legacy_tool, modern_result

from ..agents import list_tools
from .exchange import Exchange
from .notices import stream_notices
from .tool_calls import call_tool, cancel_request

_CACHED_DEFINITIONS = 16_384
_SERVER = {
    "capabilities": {"tools": {"listChanged": True}},
    "instructions": (
        "These tools run on one machine of the user's. A write waits for its owner: if a result says "
        f"{Code.AWAITING_APPROVAL}, tell the user, then repeat the exact call to collect its result. "
        f"If a write's result says {Code.UNCERTAIN}, do not try it another way."
    ),
}
_UNCACHEABLE = {"ttlMs": 0, "cacheScope": "private"}  # The owner may change a token's tools at any moment.


class _Filter(msgspec.Struct, rename="camel"):
    tools_list_changed: bool | None = None


class _Listen(msgspec.Struct):
    notifications: _Filter


async def dispatch(exchange: Exchange, message: RpcMessage, version: str) -> Json | None:
    """The message's answer. A notification has none, nor has a request whose caller cancelled it."""
    request_id, params, modern = message.id, message.params or {}, version == MODERN
    if request_id is None or message.method is None:
        if message.method == "notifications/cancelled":
            cancel_request(exchange, params)
        return None
    result: Json | None
    match message.method, modern:
        case "tools/call", _:
            result = await call_tool(exchange, request_id, params, version)
        case "tools/list", _:
            if params.get("cursor"):
                raise RpcError(RpcCode.INVALID_PARAMS, "The list has one page, so no cursor is valid.")
            result = {"tools": await _definitions(exchange, modern), **(_UNCACHEABLE if modern else {})}
        case "server/discover", True:
            result = {"supportedVersions": VERSIONS, **_SERVER, **_UNCACHEABLE}
        case "subscriptions/listen", True:
            await stream_notices(exchange, request_id, bool(typed(params, _Listen).notifications.tools_list_changed))
            result = {"_meta": {META_SUBSCRIPTION: request_id}}
        case "initialize", False:
            result = {"protocolVersion": version, "serverInfo": IMPLEMENTATION, **_SERVER}
        case "ping", False:
            result = {}
        case _:
            raise RpcError(RpcCode.METHOD_NOT_FOUND, f"Gatepost serves tools, and not this method of MCP {version}.")
    return None if result is None else answer(request_id, modern_result(result) if modern else result)


async def _definitions(exchange: Exchange, modern: bool) -> list[msgspec.Raw]:
    tools = await list_tools(exchange.hub, exchange.agent, exchange.plugin)
    cache = exchange.hub.mcp.definitions
    if len(cache) > _CACHED_DEFINITIONS:
        cache.clear()
    definitions = []
    for name, served in tools:
        key = name, served.authority.tool.contract, modern
        if key not in cache:
            definition = served.contract.definition(name)
            cache[key] = msgspec.Raw(to_json(definition if modern else legacy_tool(definition)))
        definitions.append(cache[key])
    return definitions
