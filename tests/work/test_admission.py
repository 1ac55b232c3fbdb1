"""Which of one token's calls wait for each other's commit."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from gatepost import Refusal, ToolCall
from tests.support.stack import wait_until

BLOCKED_BY = "SELECT pid FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"


def test_a_slow_admission_holds_up_only_the_calls_that_could_repeat_it(desk, client):
    def hand_off(session, text, key):
        return client.hand_off(session, ToolCall("fx__echo", {"text": text}, key))[0]

    def blocked_by(pid):
        return [row["pid"] for row in desk.sql(BLOCKED_BY, pid)]

    slow, other = client.new_session(), client.new_session()
    with ThreadPoolExecutor(3) as pool, psycopg.connect(desk.host.env["GATEPOST_DATABASE"]) as holder:
        holder.execute("SELECT FROM work WHERE session = %s FOR UPDATE", [slow.id])
        first = pool.submit(hand_off, slow, "a", "key")
        [admitting] = wait_until(lambda: blocked_by(holder.info.backend_pid))
        same_key, same_arguments = pool.submit(hand_off, slow, "b", "key"), pool.submit(hand_off, other, "a", "key")
        wait_until(lambda: len(blocked_by(admitting)) == 2)
        assert client.wait(hand_off(other, "c", "another key")).text == "c"
        assert not first.done()
    assert client.wait(first.result()).text == client.wait(same_arguments.result()).text == "a"
    with pytest.raises(Refusal, match="another tool or other arguments"):
        same_key.result()
