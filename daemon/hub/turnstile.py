"""Lets requests begin a few at a time, in the order in which they came, and after the work that is already under way.

trio runs every ready task in every round of its loop. A thousand callers would make a round last for a second, and a
revocation or a lease's renewal takes dozens of rounds. Those do not come through here, so they overtake a flood.
"""

import trio

from gatepost.protocol.errors import Code, Refusal

_BATCH = 32
_ROUNDS_BETWEEN = 8  # In a flood. A round with little to do costs little.
_LONGEST_WAIT = 5


class Turnstile:
    def __init__(self) -> None:
        self._left = _BATCH
        self._queue, self._keeper = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    async def enter(self) -> None:
        """No checkpoint unless it has to wait."""
        if self._left:
            self._left -= 1
            if not self._left:
                self._keeper.unpark()
            return
        came = trio.current_time()
        await self._queue.park()
        if trio.current_time() > came + _LONGEST_WAIT:
            raise Refusal(Code.OVERLOADED, f"The hub could not begin the request within {_LONGEST_WAIT} s.")

    async def serve(self) -> None:
        while True:
            if self._left:
                await self._keeper.park()
            for _ in range(_ROUNDS_BETWEEN if len(self._queue) > _BATCH else 1):
                await trio.lowlevel.checkpoint()
            self._left = _BATCH - len(self._queue.unpark(count=_BATCH))
