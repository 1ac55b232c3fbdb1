"""A frame of Feishu's long connection, and its joining with others."""

from gatepost.daemon.builtin.feishu.frames import DATA, Fragments, Frame, decode

SEEDS = [
    Frame(1, 0, {"type": "ping"}).encode(),
    Frame(
        1, DATA, {"type": "event", "message_id": "m", "sum": "2", "seq": "1"}, b"{}", 7, 2**60, b"\x4a\x01x"
    ).encode(),
]


def check(data):
    frame = decode(data)
    assert decode(frame.encode()) == frame
    fragments = Fragments()
    fragments.add(Frame(1, DATA, {"message_id": "m", "sum": "2", "seq": "0"}, b"first"), 0)
    assert fragments.add(frame, 1) in (None, frame.payload, b"first" + frame.payload)
