"""Letters between two pods, with no Redis."""

import random
from itertools import count

import pytest

from gatepost.daemon.hub.cluster.exchange import checked_url
from gatepost.daemon.hub.cluster.packets import PACKET_MS, PART_BYTES, WINDOW_BYTES, Peer, Posted, seal, unseal
from gatepost.daemon.hub.keys import HubKeys
from gatepost.protocol.errors import Code, Refusal


class Pair:
    def __init__(self, *letters):
        self.a, self.b, self.serials = Peer("a", "b", 0), Peer("b", "a", 0), count(1)
        for letter in letters:
            self.a.post(Posted(letter, None))

    def burst(self, peer):
        packets = []
        while peer.ready:
            packets.append(peer.pack(next(self.serials), 0)[0])
        return packets

    def turn(self, lost=()):
        """All that one may send reaches the other, which answers."""
        got = [data for packet in self.burst(self.a) if packet.serial not in lost for data in self.b.unpack(packet, 0)]
        for packet in self.burst(self.b):
            self.a.unpack(packet, 0)
        return got

    def finish(self, lost=()):
        got = []
        while self.a.ready:
            got += self.turn(lost)
        return got


@pytest.mark.parametrize("seed", range(5))
def test_letters_of_any_size_arrive_whole_and_once(seed):
    chance = random.Random(seed)
    sizes = [1, PART_BYTES - 1, PART_BYTES, PART_BYTES + 1, 2 * PART_BYTES, WINDOW_BYTES + 7, 300]
    letters = [chance.randbytes(chance.choice(sizes)) for _ in range(20)]
    assert sorted(Pair(*letters).finish()) == sorted(letters)


def test_a_sender_keeps_to_its_window_and_a_short_letter_overtakes_a_long_one():
    pair = Pair(bytes(32 * 1024 * 1024))
    assert pair.turn() == []
    pair.a.post(Posted(b"short", None))
    assert pair.turn() == [b"short"]
    assert sum(len(packet.part.data) for packet in pair.burst(pair.a)) <= WINDOW_BYTES + PART_BYTES


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_a_lost_part_loses_its_own_letter_and_no_other(lost):
    assert Pair(b"a" * 3 * PART_BYTES, b"b" * 3 * PART_BYTES).finish([lost]) == [b"b" * 3 * PART_BYTES]


def test_a_packet_hides_its_letters_and_opens_once_in_time_at_its_own_pod(tmp_path):
    keys, pair = HubKeys(tmp_path, "stable"), Pair(b"an argument")
    [packet] = pair.burst(pair.a)
    sealed = seal(keys, packet)
    assert b"argument" not in sealed
    for code, opening in [
        (Code.BAD_SIGNATURE, (HubKeys(tmp_path / "other", "stable"), sealed, "b", 0)),
        (Code.BAD_SIGNATURE, (keys, sealed[:-1] + bytes([sealed[-1] ^ 1]), "b", 0)),
        (Code.BAD_SIGNATURE, (keys, b"", "b", 0)),
        (Code.MISADDRESSED, (keys, sealed, "c", 0)),
        (Code.EXPIRED, (keys, sealed, "b", PACKET_MS)),
    ]:
        with pytest.raises(Refusal, match=code):
            unseal(*opening)
    assert pair.b.unpack(unseal(keys, sealed, "b", 0), 0) == [b"an argument"]
    with pytest.raises(Refusal, match="come before"):
        pair.b.unpack(unseal(keys, sealed, "b", 0), 0)


@pytest.mark.parametrize(
    "url",
    ["localhost:6379", "http://localhost", "redis://", "redis://:se/cret@localhost", "redis://:secret@localhost:x"],
)
def test_a_malformed_redis_url_is_refused_without_quoting_it(url):
    with pytest.raises(Refusal, match="Redis URL is malformed") as refused:
        checked_url(url)
    assert "cret" not in str(refused.value)


def test_redis_over_tls_checks_the_servers_name():
    assert checked_url("rediss://localhost:6380").endswith("?ssl_check_hostname=true")
