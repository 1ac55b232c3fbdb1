"""How letters cross Redis between two pods, with no I/O.

Redis drops a subscriber that falls a few megabytes behind, so a sender keeps at most a window of bytes unheard. Each
packet takes the short letters that are waiting, and then the next part of one long letter, so the longest letter
delays a short one by no more than that window. A lost packet loses its letters: nothing is ever sent twice.

Packets are sealed under the hub's keys. One that is altered, readdressed, late or repeated is refused whole.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gatepost.protocol.codec import Codec, Message
from gatepost.protocol.errors import Code, Refusal

from ..keys import HubKeys

PART_BYTES = 256 * 1024
WINDOW_BYTES = 4 * PART_BYTES
PACKET_MS = 10_000

_PURPOSE = "bridge packet"
_OVERHEAD_BYTES = 128


class Part(Message, frozen=True, array_like=True):
    letter: int
    size: int
    at: int
    data: bytes


class Packet(Message, frozen=True, array_like=True):
    sender: str
    to: str
    serial: int
    sent_at: int
    heard: int
    """The last serial that the sender has had from this pod."""
    letters: list[bytes]
    part: Part | None


_PACKET: Codec[Packet] = Codec(Packet, binary=True)


def seal(keys: HubKeys, packet: Packet) -> bytes:
    return keys.seal(_PURPOSE, _PACKET.encode(packet))


def unseal(keys: HubKeys, sealed: bytes, pod: str, now: int) -> Packet:
    packet = _PACKET.decode(keys.unseal(_PURPOSE, sealed))
    if packet.to != pod:
        raise Refusal(Code.MISADDRESSED, "The packet is for another pod.")
    if abs(now - packet.sent_at) >= PACKET_MS:
        raise Refusal(Code.EXPIRED, "The packet is late, or the two pods' clocks differ.")
    return packet


@dataclass(slots=True)
class Posted:
    data: bytes
    on_lost: Callable[[], None] | None
    """Called if the letter is known to have gone astray. It may have arrived all the same."""
    sent: int = 0


class Peer:
    """This pod's traffic with one other."""

    def __init__(self, own: str, other: str, now: int) -> None:
        self._own, self._other = own, other
        self._short: deque[Posted] = deque()
        self._long: deque[Posted] = deque()
        self._long_id = 0
        self._unheard: deque[tuple[int, int]] = deque()
        self._unheard_bytes = 0
        self._heard = 0
        self._owed_bytes = 0
        self._parts: list[bytes] = []
        self._next_part = (0, 0)
        self.queued_bytes = 0
        self.sent_at = self.heard_at = now
        self.part_at = 0
        """When a part of a long letter last came."""

    @property
    def blocked(self) -> bool:
        return self._unheard_bytes >= WINDOW_BYTES

    @property
    def ready(self) -> bool:
        return self._owed_bytes >= PART_BYTES or (self.queued_bytes > 0 and not self.blocked)

    def post(self, posted: Posted) -> None:
        (self._short if len(posted.data) <= PART_BYTES else self._long).append(posted)
        self.queued_bytes += len(posted.data)

    def pack(self, serial: int, now: int) -> tuple[Packet, list[Posted]]:
        """The next packet, and the letters that it finishes."""
        finished: list[Posted] = []
        size, part = 0, None
        while self._short and size < PART_BYTES and not self.blocked:
            finished.append(self._short.popleft())
            size += len(finished[-1].data)
        letters = [posted.data for posted in finished]
        if self._long and not self.blocked:
            posted = self._long[0]
            self._long_id = self._long_id if posted.sent else serial
            part = Part(
                self._long_id, len(posted.data), posted.sent, posted.data[posted.sent : posted.sent + PART_BYTES]
            )
            posted.sent += len(part.data)
            size += len(part.data)
            if posted.sent == part.size:
                finished.append(self._long.popleft())
        self.queued_bytes -= size
        self._unheard.append((serial, size + _OVERHEAD_BYTES))
        self._unheard_bytes += size + _OVERHEAD_BYTES
        self._owed_bytes, self.sent_at = 0, now
        return Packet(self._own, self._other, serial, now, self._heard, letters, part), finished

    def unpack(self, packet: Packet, now: int) -> list[bytes]:
        """The letters that the packet finishes."""
        if packet.serial <= self._heard:
            raise Refusal(Code.PROTOCOL, "The packet has come before.")
        self._heard, self.heard_at = packet.serial, now
        while self._unheard and self._unheard[0][0] <= packet.heard:
            self._unheard_bytes -= self._unheard.popleft()[1]
        self._owed_bytes += _OVERHEAD_BYTES + sum(map(len, packet.letters))
        if not (part := packet.part):
            return packet.letters
        self._owed_bytes += len(part.data)
        self.part_at = now
        if (part.letter, part.at) != self._next_part:
            self._parts.clear()
            if part.at:  # An earlier part was lost.
                return packet.letters
        self._parts.append(part.data)
        self._next_part = (part.letter, part.at + len(part.data))
        if self._next_part[1] < part.size:
            return packet.letters
        whole, self._parts = b"".join(self._parts), []
        return [*packet.letters, whole]

    def abandon(self) -> list[Posted]:
        """Gives up all that waits to be sent, and opens the window again."""
        lost = [*self._short, *self._long]
        for queue in self._short, self._long, self._unheard:
            queue.clear()
        self.queued_bytes = self._unheard_bytes = 0
        return lost
