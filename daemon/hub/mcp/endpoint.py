"""MCP's Streamable HTTP transport: who may post, what was posted, and which HTTP status answers it."""

import secrets
from codecs import BOM_UTF8
from typing import Any
from urllib.parse import quote

import trio

from gatepost.protocol.catalogue import PluginName
from gatepost.protocol.codec import Json, convert
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.mcp import BATCHING, MODERN, RpcCode, RpcError, RpcMessage
from gatepost.protocol.mcp_requests import fold, header_revision, id_of, read_message, revision_of
from gatepost.protocol.provider import META_KEY

from ..agents import authenticate
from ..asgi import Receive, Scope, Send, read_body
from ..hub import Hub
from ..parsing import parse_request
from .exchange import Exchange
from .methods import dispatch
from .notices import stream_notices
from .origin import check_origin

_ENVELOPE_BYTES = 16 << 10
_MODERN_STATUS: dict[int, int] = {
    RpcCode.METHOD_NOT_FOUND: 404,
    RpcCode.HEADER_MISMATCH: 400,
    RpcCode.MISSING_CAPABILITY: 400,
}


async def serve_mcp(hub: Hub, scope: Scope, receive: Receive, send: Send) -> None:
    fields, settings = fold(scope["headers"]), hub.settings
    exchange = Exchange(hub, fields, receive, send)
    value = None
    try:
        fronted = settings.behind_proxy or settings.tls_cert is not None
        check_origin(hub.url, fronted, fields.get(b"host"), fields.get(b"origin"))
        exchange.path, exchange.plugin = scope["path"], _plugin(scope["path"])
        exchange.agent = await authenticate(hub, exchange.bearer, scope["method"] != "POST", exchange.path)
        if scope["method"] == "POST":
            limit = settings.max_argument_bytes + _ENVELOPE_BYTES
            body = await read_body(scope, receive, limit, "max_argument_bytes and its envelope")
            value = await _parse(body, settings.max_json_depth)
            await (_serve_batch if type(value) is list else _serve_one)(exchange, value)
        elif scope["method"] == "GET" and exchange.takes_events and header_revision(fields) != MODERN:
            await stream_notices(exchange, None, True)
            await exchange.finish(None)
        else:
            error = RpcError(RpcCode.INVALID_REQUEST, "This is an MCP endpoint. POST a JSON-RPC message to it.")
            await exchange.finish(error.answer(None), 405, [(b"allow", b"GET, POST")])
    except RpcError as error:
        await exchange.finish(error.answer(id_of(value)), 400)
    except Refusal as refusal:
        status = refusal.code.status
        headers = [(b"www-authenticate", _challenge(exchange, scope["path"]))] if status == 401 else []
        await exchange.finish(_as_error(refusal).answer(id_of(value)), status, headers)


async def _serve_one(exchange: Exchange, value: Any) -> None:
    message = read_message(value)
    if message.method != "tools/call":
        await exchange.check_token()
    version = revision_of(message, exchange.fields)
    try:
        answer = await dispatch(exchange, message, version)
    except RpcError as error:
        status = _MODERN_STATUS.get(error.code, 200) if version == MODERN else 200
        return await exchange.finish(error.answer(message.id), status)
    if not _is_request(message):
        return await exchange.accept()
    if message.method == "initialize":
        # Nothing is kept under it. It only tells one client's request ids from another's.
        return await exchange.finish(answer, 200, [(b"mcp-session-id", secrets.token_hex(16).encode())])
    return await exchange.finish(answer)


async def _serve_batch(exchange: Exchange, values: list[Any]) -> None:
    await exchange.check_token()
    if header_revision(exchange.fields) != BATCHING:
        raise RpcError(RpcCode.INVALID_REQUEST, f"Only MCP {BATCHING} has batches.")
    if not values:
        raise RpcError(RpcCode.INVALID_REQUEST, "The batch is empty.")
    if b"idempotency-key" in exchange.fields:
        raise RpcError(RpcCode.INVALID_REQUEST, "In a batch, each call's idempotency key goes in its own _meta.")
    if len(values) > (limit := exchange.hub.settings.max_in_flight):
        raise Refusal(Code.TOO_LARGE, f"The batch has more messages than max_in_flight ({limit}).")
    exchange.may_stream = False
    answers: list[Json | None] = [None] * len(values)

    async def serve_member(index: int, value: Any) -> None:
        try:
            message = read_message(value)
            if message.method == "initialize":
                raise RpcError(RpcCode.INVALID_REQUEST, "A batch cannot hold initialize.")
            answers[index] = await dispatch(exchange, message, BATCHING)
        except RpcError as error:
            answers[index] = error.answer(id_of(value))
        except Refusal as refusal:
            answers[index] = _as_error(refusal).answer(id_of(value))

    async with trio.open_nursery() as nursery:
        for index, value in enumerate(values):
            nursery.start_soon(serve_member, index, value)
    given = [answer for answer in answers if answer]
    await (exchange.finish(given) if given else exchange.accept())


def _is_request(message: RpcMessage) -> bool:
    return message.method is not None and message.id is not None


def _plugin(path: str) -> str | None:
    if not (name := path.removeprefix("/mcp").strip("/")):
        return None
    try:
        return convert(name, PluginName)
    except Refusal:
        raise Refusal(Code.NOT_FOUND, "No plugin can have that name.", "Use /mcp or /mcp/PLUGIN.") from None


async def _parse(body: bytes, max_depth: int) -> Any:
    try:
        return await parse_request(body.removeprefix(BOM_UTF8), max_depth)
    except Refusal as refusal:
        if refusal.code is Code.TOO_LARGE:
            raise
        raise RpcError(RpcCode.PARSE_ERROR, refusal.message) from None


def _as_error(refusal: Refusal) -> RpcError:
    code = RpcCode.INTERNAL_ERROR if refusal.code.status >= 500 else RpcCode.INVALID_REQUEST
    data = {META_KEY: {"code": refusal.code, "retry": refusal.code.retry, "remedy": refusal.remedy}}
    return RpcError(code, f"{refusal.message} {refusal.remedy}", data)


def _challenge(exchange: Exchange, path: str) -> bytes:
    """Tells an OAuth client where to sign in (RFC 9728)."""
    metadata = f"{exchange.hub.url}/.well-known/oauth-protected-resource{quote(path.rstrip('/'))}"
    error = 'error="invalid_token", ' if exchange.bearer else ""
    return f'Bearer {error}resource_metadata="{metadata}"'.encode()
