"""Records that nobody waits for share a later commit."""

import threading
from types import SimpleNamespace

import pytest
import trio
import trio.testing
from msgspec.structs import replace

from gatepost.daemon.runner.journal import Entry, Journal
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import Phase

READ = Entry("call", "link", False, Phase.SETTLED, None, b"reply")


class Recorder(list):
    def commit(self, changes):
        self.append(changes.calls)


@pytest.fixture
async def journal(nursery, mock_clock):
    journal = Journal(commits := Recorder())
    journal.commits = commits
    nursery.start_soon(journal.serve)
    return journal


async def test_an_acknowledgement_cancels_a_reply_that_was_not_yet_written(journal):
    await journal.settle(READ)
    await trio.testing.wait_all_tasks_blocked()
    await journal.acknowledge(READ)
    assert await journal.read(list) == [{"call": None}]


async def test_a_held_record_is_written_within_a_moment(journal, mock_clock):
    await journal.settle(READ)
    await trio.testing.wait_all_tasks_blocked()
    assert not journal.commits
    mock_clock.jump(0.1)
    await trio.testing.wait_all_tasks_blocked()
    assert journal.commits == [{"call": READ}]


async def test_much_held_data_is_written_at_once(journal):
    await journal.settle(replace(READ, report=bytes(9 << 20)))
    while not journal.commits:  # The clock stands still.
        await trio.testing.wait_all_tasks_blocked()
    assert len(journal.commits[0]["call"].report) == 9 << 20


async def test_a_stop_writes_what_was_held(mock_clock):
    journal = Journal(commits := Recorder())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(journal.serve)
        await journal.settle(READ)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    assert commits == [{"call": READ}]


async def test_a_link_that_a_full_disk_refused_goes_with_the_next_commit(nursery):
    links = []

    def commit(changes):
        links.append(changes.link)
        if len(links) == 1:
            raise Refusal(Code.JOURNAL_UNAVAILABLE)

    nursery.start_soon((journal := Journal(SimpleNamespace(commit=commit))).serve)
    with pytest.raises(Refusal):
        await journal.begin_link("link")
    for key in "first", "second":
        await journal.add_event(key, b"event")
    assert links == ["link", "link", None]


async def test_a_lone_read_is_written_before_it_is_dispatched_and_never_beside_another_commit(nursery):
    commits, flushing, flushed = [], threading.Event(), threading.Event()

    def commit(changes):
        if changes.flush:
            flushing.set()
            flushed.wait(10)
        commits.append(list(changes.calls))

    nursery.start_soon((journal := Journal(SimpleNamespace(commit=commit))).serve)
    call = SimpleNamespace(id="call", capability=None, body=None)
    with trio.testing.assert_no_checkpoints():
        await journal.dispatch(call, READ, True)
    assert commits == [["call"]]

    async with trio.open_nursery() as both:
        both.start_soon(journal.add_event, "key", b"event")
        await trio.to_thread.run_sync(flushing.wait, 10)
        both.start_soon(journal.dispatch, call, READ, True)
        await trio.testing.wait_all_tasks_blocked()
        flushed.set()
    assert commits == [["call"], [], ["call"]]


async def test_a_lone_read_that_cannot_be_written_is_not_dispatched():
    def commit(changes):
        raise Refusal(Code.JOURNAL_UNAVAILABLE)

    with pytest.raises(Refusal, match="journal_unavailable"):
        await Journal(SimpleNamespace(commit=commit)).dispatch(SimpleNamespace(id="call"), READ, True)
