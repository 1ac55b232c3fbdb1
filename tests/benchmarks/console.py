"""How fast the console's pages answer with a long history: `python -m tests.benchmarks.console [CALLS]`.

The history is written by SQL: 30 days of calls by 5 agents to 40 tools, a few of them failed, refused or uncertain.
"""

import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from gatepost.protocol.requests.history import ListCalls
from tests.support.console import Visitor, new_link
from tests.support.stack import Machines, Stack, wait_until

_HISTORY = """
INSERT INTO calls (id, owner, device, generation, token, lineage, tool, write, kept, state, code, created_at, due_at,
                   started_at, ended_at, authority_digest, body_digest, link, reported)
SELECT first_id_at(at) || left(md5(n::text), 11), d.owner, d.id, 1, t.ids[1 + n %% 5], t.ids[1 + n %% 5] || '/',
       CASE WHEN n = %s - 10 THEN 'fx__rare' ELSE 'fx__tool_' || floor(40 * random() ^ 2) END, false, false,
       CASE WHEN dice < 0.95 THEN 'succeeded' WHEN dice < 0.98 THEN 'failed'
            WHEN dice < 0.999 THEN 'failed_before_dispatch' ELSE 'uncertain' END,
       NULL, at, at, at, at + (3 + 60 * random() ^ 4) * interval '1 ms',
       repeat('a', 64), repeat('b', 64), repeat('c', 32), 'succeeded'
FROM (SELECT n, random() AS dice, now() - interval '1 min' - interval '30 days' * n / %s AS at
      FROM generate_series(%s::integer, 1, -1) AS n) AS history,
     devices d, (SELECT array_agg(id) AS ids FROM tokens) AS t
"""


@contextmanager
def running_stack():
    with tempfile.TemporaryDirectory() as root:
        folders = SimpleNamespace(mktemp=lambda name: Path(tempfile.mkdtemp(prefix=name, dir=root)))
        with Machines(folders) as machines:
            host = machines(env={"GATEPOST_APPROVAL_WAIT": "0"})
            host.start("hub")
            yield Stack(machines, host, "me")


def measure(name, ask):
    times = []
    for _ in range(21):
        start = time.perf_counter()
        ask()
        times.append((time.perf_counter() - start) * 1000)
    print(f"{name:<62} median {statistics.median(times):5.1f} ms, slowest {max(times[1:]):5.1f} ms")


def main(calls):
    with running_stack() as stack:
        stack.add_fixture()
        agents = [stack.agent(f"agent{number}") for number in range(5)]
        stack.sql(_HISTORY, calls, calls, calls)
        stack.sql("ANALYZE")
        began = time.perf_counter()
        wait_until(
            lambda: stack.sql("SELECT reached = (SELECT max(id) FROM calls) AS done FROM tally_mark")[0]["done"], 600
        )
        print(f"{calls:,} calls, tallied {time.perf_counter() - began:.0f} s later")
        for number in range(10):
            agents[0].call("fx__write", value=number)
        (middle,) = stack.sql("SELECT id FROM calls ORDER BY id OFFSET %s LIMIT 1", calls // 2)
        visitor = Visitor(new_link(stack))
        filters = ("", "grain=day", f"before={middle['id']}", "tool=tool_3", "tool=rare&grain=day", "agent=agent1",
                   "agent=nobody", "device=laptop", "state=uncertain", "state=in_flight", "state=reconciled_failed",
                   "state=failed&tool=rare&agent=agent2&grain=day")  # fmt: skip
        pages = (
            "/",
            f"/calls/{middle['id']}",
            "/devices",
            "/plugins",
            "/plugins/laptop/fx",
            "/tokens",
            "/actions",
            "/events",
        )
        for path in (*pages, "/sign-ins", *(f"/calls?{query}" for query in filters)):
            measure(path, lambda path=path: visitor.get(path).raise_for_status())
        measure("gatepost calls --since 1s, at the socket", lambda: stack.ask(ListCalls(within=1)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
