"""Lengths of time, as people write and read them."""

import re

from gatepost.protocol.errors import Code, Refusal

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([wdhms]) *")
_LONGEST = 36_500 * 86_400


def parse_duration(text: str) -> float:
    """The seconds in `90s`, `2h`, `1h30m` or `30d`. A bare number is refused, as its unit would be a guess."""
    text = text.strip()
    seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if _PART.sub("", text) or not 0 < seconds <= _LONGEST:
        raise Refusal(
            Code.INVALID_REQUEST,
            f"{text[:40]!r} is not a duration above zero and within 100 years.",
            "Write it like 90s, 15m, 1h30m or 30d.",
        )
    return seconds


def format_duration(seconds: float) -> str:
    """Rounded to the largest unit of which there are at least two."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * _UNITS[unit]), "s")
    return f"{seconds / _UNITS[unit]:.0f}{unit}"
