"""Counts the calls that end on this pod. It is on every call's path, so it takes no lock and imports no exporter."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


@dataclass(slots=True)
class Durations:
    seconds: float = 0
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    """Of those up to each bound and past the one before. The last is of those past them all."""


class Meter:
    def __init__(self) -> None:
        self.calls: Counter[tuple[str, str | None]] = Counter()
        """By state and code."""
        self.reads, self.writes = Durations(), Durations()

    def count(self, state: str, code: str | None, write: bool = False, seconds: float | None = None) -> None:
        """`seconds` runs from dispatch to settlement, and is kept only of a call that its provider answered."""
        self.calls[state, code] += 1
        if seconds is not None and state in ("succeeded", "failed"):
            durations = self.writes if write else self.reads
            durations.seconds += seconds
            durations.counts[bisect_left(BOUNDS, seconds)] += 1
