"""The readers of MCP requests give a value or an `RpcError`, whatever they are given."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.protocol import mcp
from gatepost.protocol.codec import to_json
from gatepost.protocol.mcp_mirrors import check_mirrors
from gatepost.protocol.mcp_requests import (
    VERSIONS,
    CallMeta,
    CallParams,
    fold,
    id_of,
    idempotency_key,
    read_message,
    revision_of,
    traceparent,
    typed,
)

SCHEMA = to_json({"properties": {"a": {"x-mcp-header": "A"}, "b": True}})
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
ODD = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS, max_size=2)


def some_of(fields):
    return st.fixed_dictionaries({}, optional={name: usual | ODD for name, usual in fields.items()})


META = some_of(
    {
        mcp.META_VERSION: st.sampled_from(VERSIONS),
        mcp.META_CAPABILITIES: st.just({}),
        "traceparent": st.none(),
        "gatepost": some_of({"idempotencyKey": st.just("t")}),
    }
)
PARAMS = some_of({"name": st.just("t"), "arguments": some_of({"a": ODD}), "protocolVersion": ODD, "_meta": META})
METHODS = st.sampled_from(["initialize", "tools/call"])
MESSAGES = st.fixed_dictionaries({"jsonrpc": st.just("2.0"), "method": METHODS, "params": PARAMS}, optional={"id": ODD})
NAMES = st.sampled_from([b"mcp-protocol-version", b"mcp-method", b"mcp-name", b"mcp-param-a", b"idempotency-key"])
VALUES = st.sampled_from([b"2026-07-28", b"tools/call", b"t", b"1.0", b"=?base64?/w==?="]) | st.binary(max_size=8)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(MESSAGES | ODD, st.lists(st.tuples(NAMES, VALUES), max_size=4))
def test_any_request_is_read_or_refused(value, headers):
    fields = fold(headers)
    assert type(id_of(value)) in (int, str, type(None))
    with suppress(mcp.RpcError):
        message = read_message(value)
        assert revision_of(message, fields) in VERSIONS
        call = typed(message.params, CallParams)
        assert traceparent(call.meta or CallMeta(), fields) is None
        assert idempotency_key(call.meta or CallMeta(), fields) != ""
        check_mirrors(SCHEMA, call.arguments or {}, fields)
