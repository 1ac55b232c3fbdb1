from contextlib import asynccontextmanager

import pytest
import trio

from gatepost.daemon.wire import Wire
from gatepost.protocol.codec import to_msgpack
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import BATCH, CHUNK_BYTES, Ack, Call, Cancel, Chunk, Signed
from gatepost.protocol.states import Event
from tests.support.scripted_hub import socket_pair, until

CALL = "ca" * 8


def call_of(size, number=0):
    return Call(f"{number:016x}", Signed("", b"", b""), bytes([number]) * size)


@asynccontextmanager
async def serving(wire):
    delivered = []

    async def deliver(frame, arrived):
        delivered.append(frame)

    async def serve():
        with pytest.raises(Refusal):
            await wire.serve(deliver, None)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        yield delivered
        nursery.cancel_scope.cancel()


async def test_frames_that_are_posted_together_share_a_message():
    ours, (_, receive), _ = socket_pair()
    async with serving(wire := Wire(*ours, 1 << 20)):
        for _ in range(100):
            wire.post(Cancel(CALL))
        assert BATCH.decode(await receive()) == [Cancel(CALL)] * 100


async def test_an_ack_goes_with_the_next_frame_or_alone_after_a_moment(autojump_clock):
    ours, (_, receive), _ = socket_pair()
    ack = Ack(CALL, Event.SUCCEEDED)
    async with serving(wire := Wire(*ours, 1 << 20)):
        await trio.sleep(1)
        wire.post(ack)
        await trio.sleep(0.01)
        wire.post(Cancel(CALL))
        assert BATCH.decode(await receive()) == [ack, Cancel(CALL)]
        assert trio.current_time() == 1.01
        await trio.sleep(1)
        wire.post(ack)
        with trio.fail_after(0.03):
            assert BATCH.decode(await receive()) == [ack]


async def test_small_frames_overtake_large_ones_which_all_arrive_whole():
    ours, theirs, _ = socket_pair()
    large = [call_of(size, n) for n, size in enumerate([3_000_000] * 6 + [CHUNK_BYTES - 90 + n for n in range(60)])]
    async with serving(sender := Wire(*ours, 1 << 22)), serving(Wire(*theirs, 1 << 22)) as delivered:
        for frame in (*large, Cancel(CALL)):
            sender.post(frame)
        await until(lambda: len(delivered) > len(large))
    assert delivered[0] == Cancel(CALL)
    assert sorted(delivered[1:], key=lambda frame: frame.call) == large


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (b"", "protocol"),
        (to_msgpack([{"is": "Shell"}]), "protocol"),
        (to_msgpack([{"is": "Cancel", "call": CALL, "extra": 1}]), "protocol"),
        (to_msgpack([Chunk(1, 1 << 21, bytes(CHUNK_BYTES))]), "too_large"),
        (to_msgpack([Chunk(1, 1 << 19, b"x")]), "protocol"),
        (to_msgpack([Chunk(1, 1, b"xx")]), "protocol"),
        (to_msgpack([Chunk(n, 1 << 19, bytes(CHUNK_BYTES)) for n in range(5)]), "protocol"),
    ],
    ids=range(7),
)
async def test_bad_input_is_answered_with_a_goodbye_that_says_why(message, code):
    ours, (send, receive), _ = socket_pair()
    async with serving(Wire(*ours, 1 << 20)) as delivered:
        await send(message)
        [goodbye] = BATCH.decode(await receive())
    assert (goodbye.problem.code, delivered) == (code, [])
