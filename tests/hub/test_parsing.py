import pytest
import trio.testing

from gatepost.daemon.hub.parsing import parse_request
from gatepost.protocol.errors import Refusal

LARGE = "x" * 2_000_000


async def test_other_tasks_run_while_a_large_request_is_parsed_and_a_small_one_never_waits():
    with trio.testing.assert_checkpoints():
        assert await parse_request(f'["{LARGE}"]'.encode(), 8) == [LARGE]
    with trio.testing.assert_no_checkpoints():
        assert await parse_request(b"[1]", 8) == [1]


@pytest.mark.parametrize(("rest", "cause"), [('"a": 1', "duplicate"), ('"b": [[[[[[[[]]]]]]]]', "max_json_depth")])
async def test_a_large_request_is_as_strict_as_a_small_one(rest, cause):
    with pytest.raises(Refusal, match=cause):
        await parse_request(f'{{"a": "{LARGE}", {rest}}}'.encode(), 8)
