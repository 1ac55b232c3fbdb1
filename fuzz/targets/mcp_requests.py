"""What an MCP client posts: the headers and the body."""

import msgspec

from gatepost.protocol import mcp, mcp_requests
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.mcp_mirrors import check_mirrors
from gatepost.protocol.schemas import mismatch

from ..samples import CONTRACT

_META = {
    mcp.META_VERSION: mcp.MODERN,
    mcp.META_CAPABILITIES: {},
    "gatepost": {"idempotencyKey": "k"},
    "progressToken": 1,
}
_CALL = {"name": "save", "arguments": {"path": "/a", "n": 1}, "inputResponses": {"q": {}}, "requestState": "s"}
_HEADERS = {
    "mcp-protocol-version": mcp.MODERN.encode(),
    "mcp-method": b"tools/call",
    "mcp-name": b"=?base64?c2F2ZQ==?=",
    "mcp-param-path": b"/a",
    "idempotency-key": b'"k"',
    "traceparent": b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01",
}

SEEDS = [
    msgspec.msgpack.encode([_HEADERS, to_json(mcp.request(1, "tools/call", _CALL | {"_meta": _META}))]),
    msgspec.msgpack.encode([{}, to_json(mcp.request("a", "initialize", {"protocolVersion": mcp.LEGACY[1]}))]),
    msgspec.msgpack.encode([{}, to_json(mcp.notification("notifications/cancelled", {"requestId": 1}))]),
]


def check(data):
    try:
        headers, body = msgspec.msgpack.decode(data, type=tuple[dict[str, bytes], bytes])
    except (msgspec.DecodeError, UnicodeError):
        raise Refusal(Code.PROTOCOL) from None
    fields = mcp_requests.fold((name.encode(), value) for name, value in headers.items())
    value = parse_json(body)
    assert parse_json(to_json(value)) == value
    message = mcp_requests.read_message(value)
    assert mcp_requests.revision_of(message, fields) in mcp_requests.VERSIONS
    if message.method == "tools/call":
        call = mcp_requests.typed(message.params, mcp_requests.CallParams)
        meta, schema = call.meta or mcp_requests.CallMeta(), bytes(CONTRACT.input_schema)
        mcp_requests.idempotency_key(meta, fields)
        mcp_requests.traceparent(meta, fields)
        mismatch(schema, call.arguments)
        check_mirrors(schema, call.arguments or {}, fields)
