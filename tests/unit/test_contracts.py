import json
import re

import pytest

from gatepost.protocol.calls import Authority, ToolIdentity
from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.contracts import contract_diff, read_contract
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Refusal
from gatepost.protocol.schemas import mismatch

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
TOOL = {"name": "find", "description": "Finds.", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}


def test_stored_digests_hold_still():
    contract = digest_of(read_contract(TOOL))
    assert contract == "983808e4a14e299ccf70f0cd385b12b7d8c4000649387a469766ccc379ef7ef7"
    authority = Authority(1, "aa", "bb", "cc", ToolIdentity("p", "1", "find", contract, 2), 3, 4, 5)
    assert digest_of(authority) == "c37ea7b03c374fb6010d4ab232fe0b62fd20ecfe7c22b41f0519654a5aad4584"


def test_only_a_change_of_meaning_changes_a_contract():
    reordered = {"properties": dict(reversed(SCHEMA["properties"].items())), "type": "object"}
    spelt_out = TOOL | {"inputSchema": reordered, "annotations": {"openWorldHint": True, "readOnlyHint": True}}
    assert digest_of(read_contract(spelt_out)) == digest_of(read_contract(TOOL))
    diff = contract_diff(read_contract(TOOL), read_contract(TOOL | {"annotations": {"readOnlyHint": False}}))
    assert [line.replace(" ", "") for line in diff if line[0] in "+-"] == [
        '-"readOnlyHint":true,',
        '+"readOnlyHint":false,',
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"inputSchema": {"type": "object", "required": 5}},
        {"inputSchema": {"type": "object", "$ref": "http://127.0.0.1:1/schema"}},
        {"inputSchema": {"type": "object", "$ref": "file:///dev/null"}},
        {"inputSchema": {"type": "object", "allOf": [{"$ref": "#/$defs/a"}] * 5001, "$defs": {"a": {}}}},
        {"inputSchema": {"type": "array"}},
        {"outputSchema": {"type": "nothing"}},
        {"annotations": {"readOnlyHint": "yes"}},
        {"name": "a\0b"},
    ],
)
def test_an_invalid_contract_is_refused(change):
    with pytest.raises(Refusal, match="contract_invalid"):
        read_contract(TOOL | change)


def test_a_mismatch_names_the_place_and_not_the_value():
    reason = mismatch(bytes(read_contract(TOOL).input_schema), {"b": "hunter2"})
    assert "/b" in reason and "hunter2" not in reason


def branching(levels, width, step, anchored=False):
    """Each level has `width` ways to the next, and the last wants a string."""
    parts = {f"d{levels}": {"$anchor": f"d{levels}", "type": "string"}}
    for level in range(levels):
        onward = {"$ref": f"#{'' if anchored else '/$defs/'}d{level + 1}"}
        parts[f"d{level}"] = {"$anchor": f"d{level}", "anyOf": [step(onward)] * width}
    return json.dumps({"$ref": "#/$defs/d0", "$defs": parts}).encode()


@pytest.mark.parametrize("anchored", [False, True])
def test_a_mismatch_is_explained_only_where_that_takes_no_exponential_time(anchored):
    nested = json.loads('{"a":' * 7 + "1" + "}" * 7)
    for schema in (
        branching(45, 2, lambda onward: onward, anchored),
        branching(7, 30, lambda onward: {"properties": {"a": onward}}, anchored),
        branching(7, 30, lambda onward: {"additionalProperties": onward}, anchored),
    ):
        assert mismatch(schema, nested) == "the value does not match"
    assert "anyOf" in mismatch(branching(3, 2, lambda onward: onward), nested)


def test_look_ahead_patterns_are_checked():
    schema = b'{"type": "string", "pattern": "^(?!x)"}'
    assert (mismatch(schema, "a") is None, mismatch(schema, "x") is None) == (True, False)


def test_exposed_names_are_short_stable_and_distinct():
    names = [exposed_name(tool, "plugin") for tool in ("a.b", "a_b", "a/b", "x" * 60, "x" * 61, "好")]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert names[:2] == ["plugin__a_b_f1e8918c", "plugin__a_b"]
