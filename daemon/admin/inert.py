"""Makes text from an agent, a provider or a device safe to show to a person. Nothing here does I/O.

What could move a cursor, reorder a line or pass unseen is written as its JSON escape, so JSON that is made inert
still has the same value. Whatever is left out for length is announced in its place.
"""

import json
import re
from typing import Any, NamedTuple

import msgspec

from gatepost.protocol.codec import to_json

_NOT_ASCII_TEXT = re.compile(r"[^ -~]+")
# Printable by Unicode, but they draw nothing: fillers, joiners, variation selectors and the empty braille cell.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_PADDING = re.compile(r"(\\[nrt]|.)\1{39,}+", re.DOTALL)
_END_LINES = 100
_END_CHARACTERS = 1000


def inert(text: str) -> str:
    """One line, in which every character is visible."""
    return _NOT_ASCII_TEXT.sub(_escape, text)


def inert_lines(text: str) -> str:
    """The same, but keeping line feeds."""
    return "\n".join(map(inert, text.split("\n")))


def _escape(run: re.Match[str]) -> str:
    if _visible(run[0]):
        return run[0]
    return "".join(character if _visible(character) else _escaped(character) for character in run[0])


def _visible(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def _escaped(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]


class Excerpt(NamedTuple):
    lines: list[str]
    hidden: int
    """How many characters of the JSON are left out. Where this is not 0, offer a way to see them all."""


def excerpt(value: Any, full: bool = False) -> Excerpt:
    """A JSON value as indented, inert lines, with each run of padding given as a count.

    Unless `full`, it keeps only the start and the end of a long string, and of too many lines.
    """
    lines = msgspec.json.format(to_json(value)).decode().replace("⟦", "\\u27e6").split("\n")
    hidden = 0
    if not full and len(lines) > 2 * _END_LINES + 1:
        hidden = sum(map(len, middle := lines[_END_LINES:-_END_LINES]))
        lines[_END_LINES:-_END_LINES] = [f"⟦{len(middle):,} lines not shown⟧"]
    shown = []
    for line in lines:
        body = line.lstrip(" ")
        indent = line[: len(line) - len(body)]
        body = _PADDING.sub(_count, body)
        if not full and (extra := len(body) - 2 * _END_CHARACTERS) > 0:
            hidden += extra
            body = f"{body[:_END_CHARACTERS]}⟦{extra:,} characters not shown⟧{body[-_END_CHARACTERS:]}"
        shown.append(indent + inert(body))
    return Excerpt(shown, hidden)


def _count(run: re.Match[str]) -> str:
    return f"⟦'{run[1]}' {len(run[0]) // len(run[1]):,} times⟧"
