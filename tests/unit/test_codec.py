import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.protocol.codec import Codec, Message, canonical, from_text, parse_json, to_json, to_msgpack, to_text
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import Progress

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
texts = st.text('"\\u02: é好\0', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
)


class Point(Message, frozen=True):
    x: int


def refusal_of(read, *arguments):
    with pytest.raises(Refusal) as caught:
        read(*arguments)
    return caught.value


@seeded
@given(values, st.booleans(), st.sampled_from([None, 2]))
def test_foreign_json_keeps_its_value_however_it_is_spaced_and_escaped(value, ascii_only, indent):
    assert parse_json(json.dumps(value, ensure_ascii=ascii_only, indent=indent).encode()) == value


@seeded
@given(texts, values, values, st.booleans())
def test_a_duplicate_key_is_refused_however_it_is_spelt(key, first, second, escaped):
    spelt = '"' + "".join(f"\\u{ord(c):04x}" for c in key) + '"' if escaped else json.dumps(key)
    document = f"[{{{json.dumps(key)}: {json.dumps(first)}, {spelt}: {json.dumps(second)}}}]"
    assert "duplicate" in refusal_of(parse_json, document.encode()).message


@pytest.mark.parametrize("colon", [":", r"\u003a", r"\u003A", r"\\u003a", r"\\\u003a"])
def test_an_escaped_colon_neither_hides_a_duplicate_key_nor_feigns_one(colon):
    document = f'{{"a": 1, "b": "{colon}"}}'.encode()
    assert parse_json(document) == json.loads(document)
    assert "duplicate" in refusal_of(parse_json, document.replace(b'"b"', b'"a"')).message


@pytest.mark.parametrize(
    "number", ["9007199254740993", "1" * 40, "0.1234567890123456789012", "1E+400", "0.1", "1e-400", "9.000000000000003"]
)
def test_numbers_stay_exact(number):
    assert Decimal(to_json(parse_json(number.encode())).decode()) == Decimal(number)


@pytest.mark.parametrize("data", [b"", b"{", b"\xff", b'"\\ud800"', b"NaN", b"1e99999999999999999999", b"1" * 5000])
def test_malformed_json_is_a_refusal(data):
    assert refusal_of(parse_json, data).code == "invalid_request"


def test_the_depth_limit_is_exact_and_named():
    assert parse_json(b"[" * 128 + b"]" * 128)
    for depth in 129, 100_000:
        assert "max_json_depth" in refusal_of(parse_json, b"[" * depth + b"]" * depth).message


@pytest.mark.parametrize("data", [b'{"x":1,"x":1}', b'{"x":1,"y":2}', b'{"x": 1}', b'{"x":"1"}', b"{}"])
def test_our_own_json_is_read_strictly(data):
    assert Codec(Point).decode(b'{"x":1}') == Point(1)
    assert refusal_of(Codec(Point).decode, data).code == "protocol"


def test_our_own_messagepack_refuses_a_duplicate_key():
    pair = to_msgpack(Point(1))[1:]
    assert Codec(Point, binary=True).decode(b"\x81" + pair) == Point(1)
    assert refusal_of(Codec(Point, binary=True).decode, b"\x82" + pair * 2).code == "protocol"


@pytest.mark.parametrize("binary", [False, True])
def test_a_whole_number_may_stand_in_a_floats_field(binary):
    codec = Codec(Progress, binary=binary)
    assert codec.decode(codec.encode(Progress("ca" * 8, 1, 2))) == Progress("ca" * 8, 1.0, 2.0)


def test_pasted_text_has_one_spelling():
    assert from_text(to_text(b"\xfb\xff")) == b"\xfb\xff"
    for altered in "-_9", "+/8", "-_8=", "é":
        assert refusal_of(from_text, altered).code == "protocol"


def test_the_canonical_form_holds_still():
    value = {"b": [1, 2.5, None, True], "a": {"é": "好\n", "Z": 9007199254740993}}
    assert canonical(value) == '{"a":{"Z":9007199254740993,"é":"好\\n"},"b":[1,2.5,null,true]}'.encode()
    assert digest_of(value) == "552f15f55876f910cf744f1d5db57c0af80b03434cda25b734bf9eb55cf775f3"
