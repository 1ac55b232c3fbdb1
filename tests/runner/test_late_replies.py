"""A write's late reply, which replaces the doubt that its deadline raised."""

from types import SimpleNamespace

import pytest
import trio
import trio.testing

from gatepost.capabilities.keys import Signer
from gatepost.daemon.runner.journal import Entry
from gatepost.daemon.runner.link import Link
from gatepost.daemon.runner.reports import Reports
from gatepost.protocol.calls import Receipt, Reply
from gatepost.protocol.errors import Code
from gatepost.protocol.frames import Ack
from gatepost.protocol.orders import read
from gatepost.protocol.states import Event, Phase

WRITE = Entry("ca" * 8, "ab" * 8, True, Phase.DISPATCHED, None)


class SlowJournal:
    def __init__(self):
        self.flushes, self.acknowledged = [], []

    async def read(self, query):
        return []

    async def settle(self, entry):
        self.flushes.append(flush := trio.Event())
        await flush.wait()

    async def acknowledge(self, entry):
        self.acknowledged.append(entry)


@pytest.mark.parametrize("alone", [True, False])
async def test_a_doubt_that_is_overtaken_during_its_flush_is_never_submitted(nursery, alone):
    journal, posted = SlowJournal(), []
    proof = SimpleNamespace(device="de" * 8, generation=1, channel="dev", app_version="1")
    link = Link(SimpleNamespace(post=posted.append), None, Signer(bytes(32), "dev"), "owner", proof, lambda: 1)
    link.fence.link = WRITE.link
    await (reports := Reports(journal)).begin(link)
    for reply in Reply(Event.INTERRUPTED, Code.UNCERTAIN), Reply(Event.SUCCEEDED):
        nursery.start_soon(reports.settle, link, WRITE.call, reply, None, WRITE, "", alone)
        await trio.testing.wait_all_tasks_blocked()
    for flush in journal.flushes:
        flush.set()
        await trio.testing.wait_all_tasks_blocked()
        await reports.acknowledge(Ack(WRITE.call, Event.INTERRUPTED))
    assert [read(Receipt, report.receipt.payload).outcome for report in posted] == [Event.SUCCEEDED]
    assert journal.acknowledged == []
