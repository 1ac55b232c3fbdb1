"""Does something a moment after it was first asked for, unless it has been cleared by then.

A cancel scope with a deadline could do the same, but entering one for each message costs more than the message.
"""

from collections.abc import Awaitable, Callable

import trio


class Reminder:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: float | None = None
        self._keeper = trio.lowlevel.ParkingLot()

    def set(self) -> None:
        """Changes nothing if it is set already."""
        if self._due is None:
            self._due = trio.current_time() + self._seconds
            if self._keeper:
                self._keeper.unpark()

    def clear(self) -> None:
        self._due = None

    async def serve(self, remind: Callable[[], Awaitable[None]]) -> None:
        while True:
            if self._due is None:
                await self._keeper.park()
            elif self._due > trio.current_time():
                await trio.sleep_until(self._due)
            else:
                self._due = None
                await remind()
