"""The parts that keep a flood from taking all of a pod's time, memory or database."""

import pytest
import trio
import trio.testing

from gatepost.daemon.hub.budget import SMALL_BYTES, Budget, Share, Unread
from gatepost.daemon.hub.database import Query, join_crowd, open_database
from gatepost.daemon.hub.turnstile import Turnstile
from gatepost.protocol.errors import Refusal

LARGE = bytes(4 * SMALL_BYTES)
ONE = Query("one", "SELECT 1")


def test_large_bodies_share_a_budget_and_small_or_lone_ones_always_fit():
    budget = Budget(2 * len(LARGE))
    with Share(budget) as first, Share(budget) as second, Share(budget) as small:
        first.add(LARGE)
        second.add(LARGE)
        small.add(bytes(SMALL_BYTES))
        with pytest.raises(Refusal, match=r"overloaded.*max_held_bytes"):
            second.add(b"x")
        assert budget.held == len(LARGE)
        first.add(LARGE * 9)
        first.add(b"")
        with pytest.raises(Refusal):
            Share(budget).add(b"[{}]," * 2000)  # Short, but large once parsed.
    assert budget.held == 0


async def test_past_the_limit_the_oldest_unread_answers_are_cut_off_but_no_fresh_one(autojump_clock):
    unread, cut = Unread(2 * len(LARGE)), []
    callers = [lambda number=number: cut.append(number) for number in range(5)]
    for caller in callers[:4]:
        unread.hold(caller, len(LARGE))
    unread.hold(callers[0], 0)
    assert cut == []
    await trio.sleep(10)
    unread.hold(callers[4], len(LARGE))
    assert cut == [1, 2]


async def test_other_work_overtakes_a_flood_which_is_served_in_order(nursery, mock_clock):
    turnstile, begun = Turnstile(), []
    nursery.start_soon(turnstile.serve)

    async def request(wave):
        await turnstile.enter()
        begun.append(wave)

    async with trio.open_nursery() as flood:
        for wave in range(20):
            for _ in range(100):
                flood.start_soon(request, wave)
            await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint()
        assert len(begun) < 300
    assert len(begun) == 2000
    assert all(wave >= max(begun[:place], default=0) - 1 for place, wave in enumerate(begun))


async def test_a_hub_that_is_behind_serves_the_newest_first_and_refuses_the_oldest(nursery, mock_clock):
    turnstile, begun, refused = Turnstile(), [], []

    async def request(wave):
        try:
            await turnstile.enter()
            begun.append(wave)
        except Refusal as refusal:
            refused.append((wave, refusal.code))

    async with trio.open_nursery() as flood:
        for wave in "at once", "6 s ago", "4 s ago", "2 s ago":
            for _ in range(32):
                flood.start_soon(request, wave)
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(2)
        nursery.start_soon(turnstile.serve)
    assert begun == ["at once"] * 32 + ["2 s ago"] * 32 + ["4 s ago"] * 32
    assert refused == [("6 s ago", "overloaded")] * 32
    await turnstile.enter()


async def test_the_crowd_leaves_connections_free_and_is_refused_only_before_it_has_acted(postgres):
    release, outcomes = trio.Event(), []

    async def occupy(task_status):
        join_crowd()
        async with db.transaction():
            task_status.started()
            await release.wait()

    async def query():
        join_crowd()
        try:
            outcomes.append(await db.row(ONE))
        except Refusal as refusal:
            outcomes.append(refusal.code)

    async def query_twice(go, task_status):
        await query()
        task_status.started()
        await go.wait()
        outcomes.append(("again", *await db.row(ONE)))

    async with open_database(postgres.dsn, 4, wait_seconds=60) as db, trio.open_nursery() as crowd:
        await crowd.start(query_twice, go := trio.Event())
        for _ in range(3):
            await crowd.start(occupy)
        for _ in range(300):
            crowd.start_soon(query)
        await trio.testing.wait_all_tasks_blocked()
        go.set()
        assert await db.row(ONE) == (1,)
        assert outcomes == [(1,), *["overloaded"] * 44]
        release.set()
    assert (outcomes.count((1,)), outcomes.count(("again", 1))) == (257, 1)
