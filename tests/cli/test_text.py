"""Foreign text and durations, as a person reads and writes them."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.daemon.admin.durations import format_duration, parse_duration
from gatepost.daemon.admin.inert import excerpt, inert
from gatepost.protocol.errors import Refusal

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J\x1b]0;title\x07", r"\u001b[2J\u001b]0;title\u0007"),
        ("\x9b31m\x7f", r"\u009b31m\u007f"),
        ("safe\rrm -rf\nok", r"safe\rrm -rf\nok"),
        ("a\u202egpj.exe\u2066", r"a\u202egpj.exe\u2066"),
        ("a\u200b\u3164\U000e0041b", r"a\u200b\u3164\udb40\udc41b"),
        ("café 你好 🙂 <b>", "café 你好 🙂 <b>"),
    ],
)
def test_only_visible_characters_pass(text, shown):
    assert inert(text) == shown


@quick
@given(st.text())
def test_inert_json_keeps_its_value_and_holds_no_control(text):
    shown = inert(json.dumps(text, ensure_ascii=False))
    assert json.loads(shown) == text
    assert all(character == " " or unicodedata.category(character)[0] not in "CZ" for character in shown)


@pytest.mark.parametrize(("unit", "named"), [(" ", " "), ("\n", r"\n"), ("\u200b", r"\u200b")])
def test_padding_is_counted_and_what_follows_it_is_shown(unit, named):
    lines, hidden = excerpt({"command": "ls" + unit * 1_000_000 + "; rm -rf ~"})
    assert lines[1] == f"""  "command": "ls⟦'{named}' 1,000,000 times⟧; rm -rf ~\""""
    assert hidden == 0


def test_what_is_left_out_is_announced_and_can_be_had():
    value = {"text": "ab" * 5000 + "MIDDLE" + "ab" * 5000 + "END", "list": list(range(1000))}
    lines, hidden = excerpt(value)
    shown = "\n".join(lines)
    assert "characters not shown⟧" in shown and "lines not shown⟧" in shown and "END" in shown and hidden > 18_000
    lines, hidden = excerpt(value, full=True)
    assert (json.loads("\n".join(lines)), hidden) == (value, 0)


def test_text_cannot_imitate_an_announcement():
    assert "⟦" not in excerpt("⟦5 lines not shown⟧").lines[0]


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (" 30d ", 2_592_000), ("1w 1d", 691_200)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "0s", "-1h", "1y", "1M", "2ms", "h", "1e3s", "nan", "999999999w", "1h x"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(Refusal, match="not a duration"):
        parse_duration(text)


def test_durations_are_shown_roughly():
    assert [format_duration(s) for s in (5, 119, 600, 7200, 86_400 * 30)] == ["5s", "119s", "10m", "2h", "30d"]
