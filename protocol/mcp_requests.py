"""Reads what an MCP client posts. Any input gives a typed request or an `RpcError`."""

import base64
import re
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec

from .codec import MALFORMED, Json
from .mcp import BATCHING, LEGACY, META_CAPABILITIES, META_VERSION, MODERN, RequestId, RpcCode, RpcError, RpcMessage

T = TypeVar("T")
Fields = dict[bytes, bytes]
"""A request's headers, by lower-case name."""

VERSIONS = (MODERN, *LEGACY)

_ENCODED = re.compile(rb"=\?base64\?(.*)\?=")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")

_Key = Annotated[str, msgspec.Meta(min_length=1, max_length=255)]


class _Extras(msgspec.Struct, rename="camel"):
    idempotency_key: _Key | None = None


class CallMeta(msgspec.Struct, rename="camel"):
    progress_token: RequestId | None = None
    traceparent: Any = None
    gatepost: _Extras | None = None
    capabilities: Json | None = msgspec.field(default=None, name=META_CAPABILITIES)


class CallParams(msgspec.Struct, rename="camel"):
    name: Annotated[str, msgspec.Meta(max_length=512, pattern=r"\A[^\x00]+\Z")]
    arguments: Json | None = None
    input_responses: dict[str, Json] | None = None
    request_state: str | None = None
    meta: CallMeta | None = msgspec.field(default=None, name="_meta")


def fold(headers: Iterable[tuple[bytes, bytes]]) -> Fields:
    """Joins a repeated header as HTTP does, so that no check can pass on one copy while a proxy read the other."""
    fields: Fields = {}
    for name, value in headers:
        fields[name] = fields[name] + b", " + value if name in fields else value
    return fields


def typed(value: Any, kind: type[T], code: RpcCode = RpcCode.INVALID_PARAMS) -> T:
    try:
        return msgspec.convert(value, kind)
    except MALFORMED as error:
        raise RpcError(code, f"{str(error)[:300]}.") from None


def id_of(value: Any) -> RequestId | None:
    """The id to answer with, even if the rest of the message is unusable."""
    request_id = value.get("id") if type(value) is dict else None
    return request_id if type(request_id) in (int, str) else None


def read_message(value: Any) -> RpcMessage:
    message = typed(value, RpcMessage, RpcCode.INVALID_REQUEST)
    if message.method is None:
        if "result" not in value and message.error is None:
            raise RpcError(RpcCode.INVALID_REQUEST, "The message has no method.")
    elif message.id is None and "id" in value:
        raise RpcError(RpcCode.INVALID_REQUEST, "A request's id must be a string or an integer.")
    return message


def header_revision(fields: Fields) -> str:
    """The revision of a request that has no body to name one."""
    version = str(fields.get(b"mcp-protocol-version", b""), "latin-1") or BATCHING
    if version not in VERSIONS:
        data = {"supported": VERSIONS, "requested": version}
        raise RpcError(RpcCode.UNSUPPORTED_VERSION, "That protocol version is not supported.", data)
    return version


def revision_of(message: RpcMessage, fields: Fields) -> str:
    """The revision that a message speaks. A modern request must have its envelope, and headers that agree with it."""
    params = message.params or {}
    meta = params.get("_meta")
    if type(meta) is not dict or META_VERSION not in meta:
        if message.method == "initialize":
            return params["protocolVersion"] if params.get("protocolVersion") in LEGACY else LEGACY[0]
        version = header_revision(fields)
        if version == MODERN and message.method and message.id is not None:
            raise RpcError(RpcCode.INVALID_PARAMS, f"The request's _meta lacks {META_VERSION}.")
        return version
    check_mirror(fields, b"mcp-protocol-version", meta[META_VERSION])
    version = header_revision(fields)
    if version == MODERN and message.id is not None:
        if type(meta.get(META_CAPABILITIES)) is not dict:
            raise RpcError(RpcCode.INVALID_PARAMS, f"The request's _meta lacks {META_CAPABILITIES}.")
        check_mirror(fields, b"mcp-method", message.method)
        if message.method == "tools/call" and type(params.get("name")) is str:
            check_mirror(fields, b"mcp-name", params["name"])
    return version


def check_mirror(fields: Fields, name: bytes, value: Any) -> None:
    """Refuses a header that is missing, or does not repeat this value of the body."""
    if (text := header_text(fields, name)) is None or text != value:
        raise mismatch(name)


def mismatch(name: bytes) -> RpcError:
    return RpcError(RpcCode.HEADER_MISMATCH, f"The {name.decode()} header is missing or does not match the body.")


def header_text(fields: Fields, name: bytes) -> str | None:
    """A mirrored value, which is plain ASCII or else `=?base64?...?=`."""
    if (value := fields.get(name)) is None:
        return None
    try:
        if value[:2] == b"=?" and (encoded := _ENCODED.fullmatch(value)):
            return base64.b64decode(encoded[1], validate=True).decode()
        return value.decode("ascii")
    except ValueError:
        raise mismatch(name) from None


def idempotency_key(meta: CallMeta, fields: Fields) -> str | None:
    key = meta.gatepost.idempotency_key if meta.gatepost else None
    if (value := fields.get(b"idempotency-key")) is None:
        return key
    text = str(value, "latin-1").removeprefix('"').removesuffix('"')  # The header's standard form is quoted.
    if key not in (None, text):
        raise RpcError(RpcCode.INVALID_PARAMS, "The Idempotency-Key header and _meta give different keys.")
    return typed({"idempotencyKey": text}, _Extras).idempotency_key


def traceparent(meta: CallMeta, fields: Fields) -> str | None:
    """W3C Trace Context says to ignore a malformed one."""
    value = meta.traceparent or str(fields.get(b"traceparent", b""), "latin-1")
    return value if value and type(value) is str and _TRACEPARENT.fullmatch(value) else None
