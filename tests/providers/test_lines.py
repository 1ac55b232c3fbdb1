import json
import random
import tracemalloc

import pytest

from gatepost.daemon.runner.plugins.lines import Lines, Stub


def test_lines_do_not_depend_on_where_the_reads_fall():
    chance = random.Random(1)
    for _ in range(200):
        lines = [chance.randbytes(chance.choice([0, 5, 2000, 2001, 6000])).replace(b"\n", b" ") for _ in range(6)]
        data, splitter, found = b"\n".join(lines) + b"\n", Lines(2000), []
        while data:
            size = chance.choice([1, 7, 1500, 20_000])
            found, data = found + splitter.feed(data[:size]), data[size:]
        assert found == [line if len(line) <= 2000 else Stub.of(line) for line in lines]


def test_an_endless_line_is_not_held():
    splitter = Lines(100_000)
    tracemalloc.start()
    for _ in range(500):
        splitter.feed(b"x" * 65_536)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


BODY = {"id": 99, "text": '"id":98}' * 500, "last": {"id": 97}}


@pytest.mark.parametrize(
    ("message", "identity"),
    [
        ({"jsonrpc": "2.0", "id": 7, "result": BODY}, (7, True)),
        ({"result": BODY, "jsonrpc": "2.0", "id": 7}, (7, True)),
        ({"error": BODY, "id": 7, "jsonrpc": "2.0"}, (7, True)),
        ({"id": "a", "method": "m", "params": BODY}, ("a", False)),
        ({"jsonrpc": "2.0", "method": "m", "params": BODY}, None),
        ({"jsonrpc": "2.0", "result": {"text": "x" * 5000, "id": 5}}, None),
    ],
)
def test_the_ends_of_a_message_give_its_own_id_and_never_an_inner_one(message, identity):
    assert Stub.of(json.dumps(message).encode()).identify() == identity
