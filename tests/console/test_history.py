"""The history's pages and the chart's sums, over calls written by SQL."""

import html
import re
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
import trio

from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.tallies import advance
from gatepost.daemon.hub.web.console.calls import SEARCH_DEPTH
from gatepost.protocol.requests.console import MakeSignInLink
from gatepost.protocol.requests.decisions import Deny
from tests.console.scene import waiting_write
from tests.support.console import Visitor
from tests.support.stack import PATIENCE, wait_until

CALLS = SEARCH_DEPTH + 200


@pytest.fixture
def history(machines, postgres):
    """A call every two seconds, of which the oldest is to a rare tool and every hundredth failed."""
    dsn = postgres.new_database()
    host = machines(env={"GATEPOST_DATABASE": dsn})
    host.start("hub")
    visitor = Visitor(host.ask("hub", MakeSignInLink())["url"])
    host.sql("INSERT INTO devices (id, owner, name, owner_commands) VALUES ('d', 'me', 'laptop', true)")
    host.sql(
        """INSERT INTO calls (id, owner, device, generation, tool, write, kept, state,
                              created_at, due_at, started_at, ended_at)
        SELECT first_id_at(at) || '00000000000', 'me', 'd', 1,
               CASE n WHEN %s THEN 'fx__rare' ELSE 'fx__echo' END, false, false,
               CASE WHEN n = 99 THEN 'awaiting_approval' WHEN mod(n, 100) = 1 THEN 'failed' ELSE 'succeeded' END,
               at, now() + interval '1 day', at, at + interval '20 ms'
        FROM generate_series(1, %s::integer) n, LATERAL (SELECT now() - n * interval '2 s' AS at) t""",
        CALLS,
        CALLS,
    )
    return SimpleNamespace(dsn=dsn, sql=host.sql, visitor=visitor)


def pages(visitor, path):
    while path:
        text = visitor.get(path).raise_for_status().text
        yield re.findall(r'href="/calls/(\w+)"', text)
        path = (older := re.search(r'rel="next" href="(.*?)"', text)) and html.unescape(older[1])


def sums(visitor, **query):
    text = visitor.get("/calls", **query).text
    counts = {
        name: int(count.replace(",", "")) for name, count in re.findall(r'<li class="(\w+)">.*?<strong>(.*?)<', text)
    }
    return counts, re.search("Mean latency</dt><dd>(.*?)<", text)[1]


def test_searches_miss_nothing_and_the_chart_counts_each_call_once(history):
    def ids(where):
        return [row["id"] for row in history.sql(f"SELECT id FROM calls WHERE {where} ORDER BY id DESC")]

    async def tally_on_two_pods():
        async with open_database(history.dsn, 2) as db, trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(advance, db, 60)

    visitor = history.visitor
    assert list(pages(visitor, "/calls?tool=rare")) == [[], ids("tool = 'fx__rare'")]
    assert [call for page in pages(visitor, "/calls?state=failed") for call in page] == ids("state = 'failed'")
    assert not any(pages(visitor, "/calls?tool=%25"))

    trio.run(tally_on_two_pods)
    failed = CALLS // 100
    expected = {"succeeded": CALLS - failed - 1, "failed": failed, "doubted": 0, "stopped": 0}
    wait_until(lambda: sums(visitor) == sums(visitor, grain="day") == (expected, "20 ms"))
    assert sums(visitor, tool="rare")[0] == expected | {"succeeded": 1, "failed": 0}

    history.sql("UPDATE calls SET state = 'failed_before_dispatch' WHERE state = 'awaiting_approval'")
    assert sums(visitor)[0] == expected | {"stopped": 1}
    trio.run(tally_on_two_pods)
    wait_until(lambda: not history.sql("SELECT call FROM untallied"))
    assert sums(visitor)[0] == expected | {"stopped": 1}


def test_the_owners_topic_is_announced_as_a_call_starts_and_stops_waiting(module_stack):
    """The page also looks every few seconds, which would hide a lost trigger from the browser's tests."""
    stack = module_stack
    stack.add_fixture()
    with psycopg.connect(stack.host.env["GATEPOST_DATABASE"], autocommit=True) as connection:
        connection.execute("LISTEN gatepost")

        def announced():
            with closing(connection.notifies(timeout=PATIENCE)) as notices:
                return any(notice.payload == f"attention:{stack.owner}" for notice in notices)

        call = waiting_write(stack, stack.agent(), value=1)
        assert announced()
        stack.ask(Deny(call.id))
        assert announced()
