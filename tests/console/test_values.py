import html
import json
import re

import msgspec
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gatepost.daemon.hub.web.console.values import lay_out


def laid_out(value, full=False):
    return lay_out(msgspec.Raw(value if isinstance(value, bytes) else json.dumps(value).encode()), full)


def shown(layout):
    return {field.label: [(kind, str(text)) for kind, text in field.lines] for field in layout.fields}


def read_back(line):
    """What a reader takes a line of text to be."""
    parts = re.split("<mark>(.*?)</mark>", str(line))
    return "".join(json.loads(f'"{part}"') if index % 2 else html.unescape(part) for index, part in enumerate(parts))


def test_numbers_are_exact():
    fields = shown(laid_out(b'{"id": 9007199254740993000001, "price": 0.10000000000000000001}'))
    assert fields == {"id": [("json", "9007199254740993000001")], "price": [("json", "0.10000000000000000001")]}


texts = st.text(st.sampled_from("ab \n\n\r\t\\<&\"'\x1b\x00\u202e\u200b\u2028⟦中😀\U000e0041"), max_size=40)


@seed(1)
@settings(max_examples=100, deadline=None, database=None)
@given(texts, texts)
def test_a_diff_gives_back_both_sides_exactly(old, new):
    (field,) = laid_out({"old": old, "new": new}).fields
    for text, other in ((old, "added"), (new, "removed")):
        assert "\n".join(read_back(line) for kind, line in field.lines if kind != other) == text
    assert all(line.isprintable() for _, line in field.lines)


def test_an_escape_looks_different_from_its_own_spelling():
    assert shown(laid_out({"a": "\u202e\n\\u202e"}))["a"] == [("text", "<mark>\\u202e</mark>"), ("text", "\\u202e")]


def test_each_of_several_edits_is_a_diff_and_no_field_is_lost():
    edits = [{"oldText": "a", "newText": "b", "all": True}, {"oldText": "c", "newText": 1}]
    assert list(shown(laid_out({"path": "x", "edits": edits, "edits[0].all": False}))) == [
        "path",
        "edits[0].all",
        "edits[0].oldText → newText",
        "edits[1].oldText",
        "edits[1].newText",
        '"edits[0].all"',
    ]


@pytest.mark.parametrize("padding", [" ", "\n", "ab", "a\n"])
def test_a_megabyte_of_padding_hides_nothing_unannounced(padding):
    value = {"old": "", "new": padding * 500_000 + "rm -rf" + padding * 500_000}
    layout = laid_out(value)
    ((_, text),) = shown(layout)["new"]
    assert len(text) < 5000 and "<mark>⟦" in text and ("rm -rf" in text) == (layout.hidden == 0)
    whole = laid_out(value, full=True)
    assert whole.hidden == 0 and "rm -rf" in shown(whole)["new"][0][1]
