"""The clock that leases and capabilities are judged by."""

import time

# Each counts the time that its system spends asleep, and neither can be set.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady_ms() -> int:
    return time.clock_gettime_ns(_CLOCK) // 1_000_000


def wall_ms() -> int:
    return time.time_ns() // 1_000_000
