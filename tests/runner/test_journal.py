"""What a runner does and says when frames repeat, links drop, disks fail and it crashes."""

import shutil
import threading

import pytest
import trio

from gatepost.daemon.runner.journal import SqliteStore
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Cancel, Inquiry, RaiseFence
from tests.support.scripted_hub import ScriptedHub, until


@pytest.fixture
def hub(tmp_path):
    return ScriptedHub(tmp_path)


class Watched:
    """A real store, which calls `before` ahead of each commit and notes the phases that were flushed."""

    def __init__(self, before=lambda phases: None):
        self.before, self.flushed = before, []

    def __call__(self, store):
        self.store = store
        return self

    def __getattr__(self, name):
        return getattr(self.store, name)

    def commit(self, changes):
        phases = [entry.phase for entry in changes.calls.values() if entry and not entry.acknowledged]
        self.before(phases)
        self.store.commit(changes)
        self.flushed += phases if changes.flush else []


@pytest.mark.parametrize("tool", ["echo", "write"])
async def test_promise_3_a_replayed_frame_reaches_the_provider_once(hub, tool):
    async with hub.running():
        frame = hub.frame(tool)
        hub.wire.post(frame)
        first = await hub.send(frame)
        again = await hub.send(frame)
        assert first.outcome == "succeeded"
        assert again == first if tool == "write" else again.outcome == "interrupted"
        old = await hub.reconnect()
        elsewhere = await hub.send(frame)
        assert elsewhere == first if tool == "write" else (elsewhere.code, elsewhere.link) == ("misaddressed", hub.link)
        assert first.link == old
        assert len(hub.ledger()) == 1


async def test_a_replay_after_its_id_is_forgotten_has_expired(hub):
    async with hub.running():
        frame = hub.frame()
        await hub.send(frame)
        hub.skipped_ms += 11_000
        hub.runner.lease.link.forget_expired()
        assert not hub.runner.lease.link.seen
        assert (await hub.send(frame)).code == "expired"
        assert len(hub.ledger()) == 1


async def test_a_write_is_flushed_twice_and_a_read_never(hub):
    async with hub.running(store := Watched()):
        await hub.send(hub.frame())
        assert store.flushed == []
        await hub.send(hub.frame("write"))
        assert store.flushed == ["dispatched", "settled"]


@pytest.mark.parametrize("change", [RaiseFence(2), RaiseFence(1, tokens=("70" * 8,))])
async def test_a_revocation_during_the_commit_stops_the_call(hub, change):
    committing, release = threading.Event(), threading.Event()

    def stall(phases):
        if "dispatched" in phases:
            committing.set()
            release.wait(60)

    async with hub.running(Watched(stall)):
        hub.wire.post(frame := hub.frame("write"))
        await until(committing.is_set)
        await hub.ask(change)
        release.set()
        receipt = await hub.receipt(frame.call)
        assert (receipt.outcome, receipt.code, hub.ledger()) == ("never_dispatched", "fenced", [])


@pytest.mark.parametrize("swap", ["copy", "link", "mode"])
async def test_a_swapped_journal_folder_stops_admission(hub, swap):
    async with hub.running():
        folder, moved = hub.home.device / "journal", hub.home.device / "moved"
        if swap == "mode":
            folder.chmod(0o755)
        else:
            folder.rename(moved)
            shutil.copytree(moved, folder) if swap == "copy" else folder.symlink_to(moved)
        for tool in "write", "echo":
            receipt = await hub.send(hub.frame(tool))
            assert (receipt.outcome, receipt.code, hub.ledger()) == ("never_dispatched", "journal_unavailable", [])
        assert [blocker.code for blocker in hub.runner.blockers] == ["journal_unavailable"]


def test_a_journal_folder_that_is_a_link_is_refused(tmp_path):
    (tmp_path / "journal").symlink_to(tmp_path)
    with pytest.raises(Refusal, match="symbolic link"):
        SqliteStore(tmp_path / "journal")


async def test_a_full_disk_refuses_calls_until_there_is_room(hub):
    async with hub.running():
        db = hub.store._db
        db.execute("CREATE TABLE ballast (data)")
        db.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk when the file must grow.
        for size in 2000, 200, 20:
            with pytest.raises(Exception, match="disk is full"):
                while True:
                    db.execute("INSERT INTO calls VALUES (hex(randomblob(9)), '', 1, ?, NULL, NULL, 1)", ("x" * size,))
        receipt = await hub.send(hub.frame("write"))
        assert (receipt.outcome, receipt.code, hub.ledger()) == ("never_dispatched", "journal_unavailable", [])
        assert "disk is full" in receipt.message
        await hub.runner.journal.read(lambda store: db.execute("PRAGMA max_page_count = 100000"))
        assert (await hub.send(hub.frame("write"))).outcome == "succeeded"


async def test_a_reply_that_cannot_be_journalled_is_still_reported(hub):
    def fail(phases):
        if "settled" in phases:
            raise Refusal(Code.JOURNAL_UNAVAILABLE)

    async with hub.running(Watched(fail)):
        assert (await hub.send(hub.frame("write"))).outcome == "succeeded"


async def test_promise_6_a_receipt_is_submitted_until_it_is_acknowledged(hub):
    async with hub.running():
        first = await hub.send(frame := hub.frame("write"), acknowledge=False)
        await hub.reconnect()
        assert await hub.receipt(frame.call, acknowledge=False) == first
    async with hub.running():
        assert await hub.receipt(frame.call) == first
        assert hub.last_report.result
        assert await hub.send(Inquiry(frame.call, first.link)) == first
        assert hub.last_report.result is None  # The body went with the acknowledgement.
        await hub.runner.journal.read(lambda store: None)
    async with hub.running():
        assert hub.reports == []
    assert len(hub.ledger()) == 1


async def test_promise_4_outcomes_after_a_crash_are_true(hub):
    async with hub.running(concurrency=1):
        never = str(hub.folder / "files/never")
        hub.wire.post(running := hub.frame("write", {"until": never}))
        await until(hub.ledger)
        hub.wire.post(queued_write := hub.frame("write"))
        hub.wire.post(queued_read := hub.frame())
        await until(lambda: all(hub.runner.calls.running.get(f.call) for f in (queued_write, queued_read)))
        await until(lambda: hub.runner.calls.running[queued_read.call].entry)
        await hub.runner.journal.read(lambda store: None)
    async with hub.running():
        assert (await hub.receipt(running.call)).outcome == "interrupted"
        assert (await hub.receipt(queued_write.call)).outcome == "never_dispatched"
        assert (await hub.receipt(queued_read.call)).outcome == "interrupted"
    assert [entry["tool"] for entry in hub.ledger() if entry["tool"] != "(cancelled)"] == ["write"]


async def test_never_dispatched_is_said_only_of_a_link_that_the_journal_remembers(hub):
    async with hub.running():
        lost, late = hub.frame("write"), hub.frame("write")
        assert (await hub.send(Inquiry(late.call, hub.link))).outcome == "never_dispatched"
        assert (await hub.send(late)).outcome == "never_dispatched"
        old = hub.link
    async with hub.running():
        assert (await hub.send(Inquiry(lost.call, old))).outcome == "never_dispatched"
    shutil.rmtree(hub.home.device / "journal")
    async with hub.running():
        assert (await hub.send(Inquiry(lost.call, old))).outcome == "interrupted"
    assert hub.ledger() == []


async def test_a_write_is_not_interrupted_by_a_cancel_or_its_deadline(hub):
    async with hub.running():
        go = hub.folder / "files/go"
        hub.wire.post(frame := hub.frame("write", {"until": str(go)}, deadline=hub.now() + 1500))
        await until(hub.ledger)
        hub.wire.post(Cancel(frame.call))
        assert (await hub.receipt(frame.call)).outcome == "interrupted"
        await trio.Path(go).touch()
        assert (await hub.receipt(frame.call)).outcome == "succeeded"
        assert [entry["tool"] for entry in hub.ledger()] == ["write"]


async def test_a_cancelled_read_is_cancelled_at_its_provider(hub):
    async with hub.running():
        hub.wire.post(frame := hub.frame("sleep", {"seconds": 60}))
        await until(hub.ledger)
        assert (await hub.send(Cancel(frame.call))).code == "withdrawn"
        await until(lambda: hub.ledger()[-1]["tool"] == "(cancelled)")
