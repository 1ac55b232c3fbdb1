"""Lays out a tool's arguments or result for a person: field by field, with text as lines and an edit as a diff.

Every field appears. Text is shown whole, or else falls back to a JSON excerpt, which announces what it leaves out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup, escape

from gatepost.daemon.admin.inert import excerpt, inert
from gatepost.protocol.codec import parse_json

from ...outcomes import STORED_DEPTH

_EDITS = (("old", "new"), ("oldText", "newText"), ("old_string", "new_string"), ("old_str", "new_str"))
_MOST_FIELDS = 40
_MOST_LINES = 200
_MOST_CHARACTERS = 12_000
_IN_FULL = 5
"""How much further those limits go when all is asked for. A diff's cost grows faster than its lines."""

Line = tuple[str, str]
"""Its class, and its text."""


class Field(NamedTuple):
    label: str
    lines: list[Line]
    hidden: int = 0


class Layout(NamedTuple):
    fields: list[Field]

    @property
    def hidden(self) -> int:
        return sum(field.hidden for field in self.fields)


def lay_out(data: msgspec.Raw, full: bool = False) -> Layout | None:
    """None for null, which stands for a value that was not kept or not fetched."""
    if (value := parse_json(bytes(data), STORED_DEPTH)) is None:
        return None
    if isinstance(value, dict) and len(value) <= _MOST_FIELDS:
        return Layout(list(_fields(value, "", full)))
    return Layout([_json("", value, full)])


def unified(lines: Iterable[str]) -> list[Line]:
    kinds = {"+": "added", "-": "removed", " ": "same"}
    return [(kinds[line[0]], _marked(line[1:])) if line[0] in kinds else ("gap", line) for line in lines]


def _fields(value: dict[str, Any], prefix: str, full: bool) -> Iterator[Field]:
    edit = next((pair for pair in _EDITS if all(_fits(value.get(name), full) for name in pair)), ())
    for name, item in value.items():
        if name in edit:
            continue
        label = prefix + (name if name.isidentifier() and len(name) <= 64 else excerpt(name, full=True).lines[0])
        if _fits(item, full) and "\n" in item:
            yield Field(label, [("text", _marked(line)) for line in item.split("\n")])
        elif not prefix and _is_records(item):
            for index, record in enumerate(item):
                yield from _fields(record, f"{label}[{index}].", full)
        else:
            yield _json(label, item, full)
    if edit:
        old, new = edit
        yield Field(f"{prefix}{old} → {new}", list(_diff(value[old].split("\n"), value[new].split("\n"))))


def _is_records(item: object) -> bool:
    """A short list of small objects, such as several edits or a result's content."""
    return isinstance(item, list) and 0 < len(item) <= 10 and all(isinstance(r, dict) and 0 < len(r) <= 4 for r in item)


def _fits(item: object, full: bool) -> bool:
    scale = _IN_FULL if full else 1
    return isinstance(item, str) and len(item) <= _MOST_CHARACTERS * scale and item.count("\n") < _MOST_LINES * scale


def _json(label: str, value: object, full: bool) -> Field:
    lines, hidden = excerpt(value, full)
    # An excerpt escapes any opening bracket in the value itself, so each that is left starts an announcement.
    plain, *announced = escape("\n".join(lines)).split("⟦")
    marked = (Markup("<mark>⟦{0}⟧</mark>{2}").format(*part.partition("⟧")) for part in announced)
    return Field(label, [("json", Markup().join([plain, *marked]))], hidden)


def _diff(old: list[str], new: list[str]) -> Iterator[Line]:
    counts = Counter(new)
    matcher = SequenceMatcher(lambda line: counts[line] > 2, old, new)  # Matching on repeated lines takes cubic time.
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        yield from (("same" if tag == "equal" else "removed", _marked(line)) for line in old[old_start:old_end])
        if tag != "equal":
            yield from (("added", _marked(line)) for line in new[new_start:new_end])


def _marked(line: str) -> Markup:
    """An escape is highlighted, which tells it from the same characters typed out."""
    if inert(line) == line:
        return escape(line)
    runs = ((plain, "".join(run)) for plain, run in groupby(line, lambda character: inert(character) == character))
    return Markup().join(run if plain else Markup("<mark>{}</mark>").format(inert(run)) for plain, run in runs)
