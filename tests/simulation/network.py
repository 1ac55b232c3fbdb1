"""A WebSocket in memory. It is harsher than TCP: it can lose or repeat one message, and carry on with the next."""

import math
import random

import trio

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import BATCH, Ask
from tests.simulation.determinism import latency


class End:
    """One process's end of a socket."""

    def __init__(self, process):
        self.process, self.other = process, None
        self.spoiled = False
        """It lost a message. TCP would reset such a connection in the end."""
        self._arrivals, self._inbox = trio.open_memory_channel(math.inf)
        self._silent = False
        process.resources.append(self)

    async def send(self, message):
        await trio.lowlevel.checkpoint()
        if self._silent:
            return
        names = [
            frame.order.operation if type(frame) is Ask else type(frame).__name__ for frame in BATCH.decode(message)
        ]
        device = self.process.device or self.other.process.device
        faults = [self.process.world.meet(f"frame {name}", device) or "" for name in dict.fromkeys(names)]
        delay = random.uniform(0.5, 12) * ("stalled" in faults) + any(fault.startswith("revoke") for fault in faults)
        if "cut" in faults:
            self.cut()
        elif "half cut" in faults:
            self.other.put(message, random.uniform(0, 2))
            self.cut_unseen()
        elif "lost" in faults:
            self.spoiled = True
        else:
            self.other.put(message, delay)
        if "repeated" in faults:
            self.process.world.nursery.start_soon(self._repeat, message)

    async def receive(self):
        due, message = await self._inbox.receive()
        await trio.sleep_until(due)
        await latency()
        if message is None:
            raise Refusal(Code.TRANSPORT, "The connection closed.")
        return message

    def put(self, message, delay=0):
        self._arrivals.send_nowait((trio.current_time() + delay, message))

    def close(self):
        if not self._silent and self.process.powered:
            self.other.put(None)
        self._silent = True

    def cut(self):
        self.cut_unseen()
        self.other.put(None)

    def cut_unseen(self):
        """This end is told. The other just hears no more."""
        self._silent = self.other._silent = True
        self.put(None)

    async def _repeat(self, message):
        for pause in 0, 0.3, 2, 10:  # While it is being handled, just after, and once its capability has expired.
            await trio.sleep(pause)
            if not self._silent:
                self.other.put(message)


def join(one, another):
    near, far = End(one), End(another)
    near.other, far.other = far, near
    return near, far
