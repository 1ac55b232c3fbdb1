"""The geometry of the history's chart, in percent of its height."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from ...tallies import Tally

_OUTCOMES = ("succeeded", "stopped", "doubted", "failed")
_THINNEST = 1.5  # One failure among thousands must still show.


class Column(NamedTuple):
    tally: Tally
    end: datetime
    bars: list[tuple[str, float, float]]
    """Outcome, top and height."""
    latency: float | None


class Chart(NamedTuple):
    columns: list[Column]
    total: Tally
    most_calls: int
    most_ms: float


def draw(tallies: list[Tally]) -> Chart:
    periods, succeeded, failed, stopped, doubted, total_ms, slowest_ms = zip(*tallies, strict=True)
    total = Tally(periods[0], sum(succeeded), sum(failed), sum(stopped), sum(doubted), sum(total_ms), max(slowest_ms))
    most_calls = _round_up(max(tally.calls for tally in tallies))
    most_ms = _round_up(max(tally.mean_ms or 0 for tally in tallies))
    return Chart(
        [_column(t, periods[1] - periods[0], most_calls, most_ms) for t in tallies], total, most_calls, most_ms
    )


def _column(tally: Tally, length: timedelta, most_calls: int, most_ms: int) -> Column:
    bars, top = [], 100.0
    for outcome in _OUTCOMES:
        if count := getattr(tally, outcome):
            height = max(100 * count / most_calls, _THINNEST)
            top = max(top - height, 0)
            bars.append((outcome, round(top, 2), round(height, 2)))
    latency = None if tally.mean_ms is None else round(max(100 * tally.mean_ms / most_ms, _THINNEST), 2)
    return Column(tally, tally.period + length, bars, latency)


def _round_up(value: float) -> int:
    """To one significant digit."""
    unit: int = 10 ** math.floor(math.log10(max(value, 1)))
    return max(math.ceil(value / unit), 1) * unit
