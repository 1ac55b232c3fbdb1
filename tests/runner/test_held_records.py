"""Records that nobody waits for share a later commit."""

import pytest
import trio
import trio.testing
from msgspec.structs import replace

from gatepost.daemon.runner.journal import Entry, Journal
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
