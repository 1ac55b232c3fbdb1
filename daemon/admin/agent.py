"""Just enough of an MCP client for one call to a hub."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx
import msgspec

from gatepost.capabilities.trust import origin_of
from gatepost.daemon.outbound import http_client, transport_refusal
from gatepost.protocol import mcp
from gatepost.protocol.codec import Json, convert, parse_json, to_json
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.provider import META_KEY

_DEEPEST = 300  # Past any depth that a hub relays.


class _Coded(msgspec.Struct):
    code: Code
    remedy: str | None = None


async def call_tool(
    url: str, token: str, tool: str, arguments: Json, key: str | None, progress: Callable[[str], None]
) -> Json:
    """`url` is the hub's, or one of its MCP endpoints."""
    if not all(text.isascii() and text.isprintable() for text in (token, tool)):
        raise Refusal(Code.INVALID_REQUEST, "A token and a tool's name are plain ASCII, and one of these is not.")
    meta: Json = {mcp.META_VERSION: mcp.MODERN, mcp.META_CAPABILITIES: {}, "progressToken": 1}
    if key is not None:
        meta[META_KEY] = {"idempotencyKey": key}
    body = to_json(mcp.request(1, "tools/call", {"name": tool, "arguments": arguments, "_meta": meta}))
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": mcp.MODERN,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool.strip(),
    }
    outcome = None
    try:
        async with (
            http_client(timeout=httpx.Timeout(None, connect=10)) as client,
            client.stream("POST", _endpoint(url), content=body, headers=headers) as response,
        ):
            async for message in _messages(response):
                if message.method is None:
                    outcome = message
                elif text := (message.params or {}).get("message"):
                    progress(str(text))
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise transport_refusal(error, url) from None
    if outcome is None:
        raise Refusal(Code.TRANSPORT, "The hub hung up before it answered.", "Look for the call in `gatepost calls`.")
    if outcome.error:
        raise _refusal(outcome.error)
    result: Json = convert(outcome.result, dict, Code.PROTOCOL)
    return result


def _endpoint(url: str) -> str:
    parts = url.rstrip("/").split("/", 3)
    return f"{origin_of('/'.join(parts[:3]))}/{parts[3] if parts[3:] else 'mcp'}"


async def _messages(response: httpx.Response) -> AsyncIterator[mcp.RpcMessage]:
    kind = response.headers.get("content-type", "")
    if kind.startswith("text/event-stream"):
        line = bytearray()  # httpx's own reader also ends a line at U+2028, which JSON may hold.
        async for data in response.aiter_bytes():
            *ends, rest = data.split(b"\n")
            for end in ends:
                if (whole := bytes(line + end)).startswith(b"data:"):
                    yield _message(parse_json(whole[5:], _DEEPEST))
                line.clear()
            line += rest
    elif kind.startswith("application/json"):
        yield _message(parse_json(await response.aread(), _DEEPEST))
    else:
        raise Refusal(Code.PROTOCOL, f"The answer, HTTP {response.status_code}, is not a hub's.", "Check GATEPOST_URL.")


def _message(value: Any) -> mcp.RpcMessage:
    if isinstance(value, dict) and "code" in value:
        raise Refusal.of(convert(value, Problem, Code.PROTOCOL))
    return convert(value, mcp.RpcMessage, Code.PROTOCOL)


def _refusal(error: mcp.ErrorBody) -> Refusal:
    """The hub's message ends with its remedy."""
    ours = error.data.get(META_KEY) if isinstance(error.data, dict) else None
    said = convert(ours, _Coded, Code.PROTOCOL) if ours else _Coded(Code.INVALID_REQUEST)
    remedy = said.remedy or said.code.remedy
    return Refusal(said.code, error.message.removeprefix(f"{said.code}: ").replace(f" {remedy}", ""), remedy)
