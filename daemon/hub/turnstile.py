"""Lets requests begin a few at a time, after the work that is already under way.

trio runs every ready task in every round of its loop. A thousand callers would make a round last for a second, and a
revocation or a lease's renewal takes dozens of rounds. Those do not come through here, so they overtake a flood.

Requests begin in the order in which they came, until the hub falls behind. Then the newest go first, and the oldest are
refused. In order, every one of them would wait until it was too late, and none would be served.
"""

from collections import deque

import trio

from gatepost.daemon.actors.mailbox import Promise
from gatepost.protocol.errors import Code, Refusal

_BATCH = 32
_ROUNDS_BETWEEN = 8  # In a flood. A round with little to do costs little.
_BEHIND_SECONDS = 1
_LONGEST_WAIT = 5


class Turnstile:
    def __init__(self) -> None:
        self._left = _BATCH
        self._queue: deque[tuple[float, Promise[None]]] = deque()
        self._keeper = trio.lowlevel.ParkingLot()

    async def enter(self) -> None:
        """No checkpoint unless it has to wait."""
        if self._left:
            self._left -= 1
            if not self._left:
                self._keeper.unpark()
        else:
            self._queue.append((trio.current_time(), turn := Promise[None]()))
            await turn.wait()

    async def serve(self) -> None:
        while True:
            if self._left:
                await self._keeper.park()
            for _ in range(_ROUNDS_BETWEEN if len(self._queue) > _BATCH else 1):
                await trio.lowlevel.checkpoint()
            self._open()

    def _open(self) -> None:
        queue, now = self._queue, trio.current_time()
        for _ in range(_BATCH):  # Those who are refused together come back together.
            if not queue or queue[0][0] >= now - _LONGEST_WAIT:
                break
            why = f"The hub could not begin the request within {_LONGEST_WAIT} s."
            queue.popleft()[1].refuse(Refusal(Code.OVERLOADED, why))
        take = queue.pop if queue and queue[0][0] < now - _BEHIND_SECONDS else queue.popleft
        self._left = _BATCH
        while queue and self._left:
            take()[1].keep(None)
            self._left -= 1
