"""Records that nobody waits for share a later commit."""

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
