"""Bounds the memory that large requests and unread answers take together, where each alone is within its limit.

Small ones are not counted, so they get through whatever else is under way. A lone one always fits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import structlog
import trio

from gatepost.protocol.errors import Code, Refusal

log = structlog.get_logger()

SMALL_BYTES = 64 << 10
_CONTAINER_BYTES = 24  # Once parsed, an empty JSON array or object costs as much as this many bytes of text.
_GRACE_SECONDS = 2


@dataclass(slots=True)
class Budget:
    limit: int
    held: int = 0


class Share:
    """What one request holds of a budget. Bytes count as they arrive, so a length that is only declared holds none."""

    __slots__ = ("_size", "budget")

    def __init__(self, budget: Budget) -> None:
        self.budget, self._size = budget, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def add(self, data: bytes) -> None:
        budget, own = self.budget, self._counted
        size = self._size + len(data)
        for opening in b"[{":
            if opening in data:  # Searching is far quicker than counting.
                size += _CONTAINER_BYTES * data.count(opening)
        if size > SMALL_BYTES and data:
            others = budget.held - own
            if others and others + size > budget.limit:
                self.clear()  # At once, or every other request would be refused before this one had unwound.
                raise Refusal(Code.OVERLOADED, f"Large requests have taken all of max_held_bytes ({budget.limit}).")
            budget.held = others + size
        self._size = size

    def clear(self) -> None:
        self.budget.held -= self._counted
        self._size = 0

    @property
    def _counted(self) -> int:
        return self._size if self._size > SMALL_BYTES else 0


class Unread:
    """Answers that wait for their callers to read them.

    It is too late to refuse those calls, so past the limit the callers that have kept us waiting longest are cut off.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, 0
        self._waiting: dict[Callable[[], None], tuple[float, int]] = {}

    def hold(self, cut_off: Callable[[], None], size: int) -> None:
        """Says how many bytes now wait for the caller that `cut_off` disconnects."""
        if size <= SMALL_BYTES:
            self._held -= self._waiting.pop(cut_off, (0, 0))[1]
            return
        now = trio.current_time()
        since, before = self._waiting.get(cut_off, (now, 0))
        self._waiting[cut_off] = since, size
        self._held += size - before
        while self._held > self._limit:
            oldest, (since, size) = next(iter(self._waiting.items()))
            if since > now - _GRACE_SECONDS:
                return
            log.warning("A caller was cut off, as unread answers are past max_held_bytes", unread=size)
            self.hold(oldest, 0)
            oldest()
