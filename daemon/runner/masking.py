"""Takes a plugin's secrets out of what its provider says.

Each secret is spelt out once in the forms that programs print by accident. Masking then finds every spelling, joins
the matches that overlap, and puts one mark in the place of each run. A provider that means to disguise a secret can.
"""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from gatepost.protocol.codec import to_json

MARK = "[masked]"
SHORTEST = 8
"""A shorter secret would match ordinary text."""

_GO_ESCAPES = str.maketrans({"<": r"\u003c", ">": r"\u003e", "&": r"\u0026"})


class Masker:
    """False when it has nothing to mask, and then it costs nothing."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {form for secret in secrets for part in _parts(secret) for form in _spellings(part)}
        self._needles = [form.encode() for form in spellings]
        self._encoded = [to_json(form)[1:-1] for form in spellings]

    def __bool__(self) -> bool:
        return bool(self._needles)

    def mask(self, value: Any) -> tuple[Any, bool]:
        """Parsed JSON (or a plain string) without the secrets, and whether it held any. `value` is left as it was.

        A number that holds a secret becomes a string.
        """
        if self._needles:
            encoded = to_json(value)
            if any(needle in encoded for needle in self._encoded):
                masked = self._walk(value)
                return masked, masked != value
        return value, False

    def stream(self) -> "MaskedStream":
        """A filter for one process's stderr."""
        return MaskedStream(self._needles)

    def _walk(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        data = value.encode() if isinstance(value, str) else to_json(value)
        runs = _runs(data, self._needles)
        return _cover(data, runs, 0).decode() if runs else value

    def _object(self, value: dict[str, Any]) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for position, (key, item) in enumerate(value.items()):
            name = self._walk(key)
            while name != key and (name in masked or name in value):  # Two keys must not become one.
                name = f"{name}#{position}"
            masked[name] = self._walk(item)
        return masked


class MaskedStream:
    """Masks bytes that come in chunks. It holds back only an ending that could be the start of a secret."""

    def __init__(self, needles: list[bytes]) -> None:
        self._needles = needles
        self._held = b""
        self._covered = 0  # How many of the held bytes lie under a mark that has already gone out.
        self.masked = False

    def feed(self, chunk: bytes) -> bytes:
        """What is now safe to show."""
        if not self._needles:
            return chunk
        data = self._held + chunk
        return self._release(data, min(_unfinished(data, needle) for needle in self._needles), [])

    def flush(self) -> bytes:
        """The rest, at the end of the stream. A secret that the end cut short is masked too."""
        size = len(self._held)
        return self._release(self._held, size, [(0, size)] if size >= SHORTEST else [])

    def _release(self, data: bytes, cut: int, known: list[tuple[int, int]]) -> bytes:
        covered = self._covered
        runs = [run for run in _runs(data, self._needles, [*known, (0, covered)]) if run[0] < cut]
        self.masked |= bool(runs)
        self._held = data[cut:]
        self._covered = max(0, (runs[-1][1] if runs else covered) - cut)
        if covered and runs:
            return _cover(data[:cut], runs[1:], runs[0][1])
        return _cover(data[:cut], runs, 0)


def _parts(secret: str) -> set[str]:
    """The secret; each of its lines, since loggers prefix them; and the token of an Authorization value."""
    lines = [line.strip() for line in secret.splitlines() if not line.startswith("-----")]
    token = re.sub(r"(?i)\A(bearer|basic|token) +", "", secret)
    return {part for part in (secret, secret.strip(), token, *lines) if len(part) >= SHORTEST}


def _spellings(part: str) -> set[str]:
    plain, ascii_only = json.dumps(part, ensure_ascii=False)[1:-1], json.dumps(part)[1:-1]
    upper = re.sub(r"(?<=\\u)[0-9a-f]{4}", lambda digits: digits[0].upper(), ascii_only)
    escaped = {plain, ascii_only, upper, ascii_only.replace("/", r"\/"), plain.translate(_GO_ESCAPES)}
    twice = {json.dumps(form, ensure_ascii=False)[1:-1] for form in escaped}
    return {part, quote(part), quote(part, safe=""), quote_plus(part), *escaped, *twice}


def _runs(data: bytes, needles: list[bytes], known: Iterable[tuple[int, int]] = ()) -> list[tuple[int, int]]:
    """The ranges to mask, in order and apart."""
    found = [run for run in known if run[1]]
    for needle in needles:
        start = data.find(needle)
        while start >= 0:
            found.append((start, start + len(needle)))
            start = data.find(needle, start + len(needle))
    runs: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if runs and start < runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs


def _cover(data: bytes, runs: list[tuple[int, int]], position: int) -> bytes:
    kept = []
    for start, end in runs:
        kept.append(data[position:start])
        position = end
    return MARK.encode().join([*kept, data[position:]])


def _unfinished(data: bytes, needle: bytes) -> int:
    """Where the longest ending of `data` starts that more bytes could turn into `needle`."""
    start = data.find(needle[0], max(0, len(data) - len(needle) + 1))
    while start >= 0 and not needle.startswith(data[start:]):
        start = data.find(needle[0], start + 1)
    return start if start >= 0 else len(data)
