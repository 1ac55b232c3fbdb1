import pytest
import trio
import trio.testing

from gatepost.daemon.actors.mailbox import Mailbox, Promise
from gatepost.daemon.actors.reminder import Reminder
from gatepost.daemon.actors.supervisor import open_supervisor
from gatepost.protocol.errors import Code, Refusal


async def test_a_full_mailbox_refuses_at_the_edge_and_makes_others_wait(autojump_clock):
    mailbox = Mailbox(2)
    mailbox.offer(1)
    await mailbox.send(2)
    with pytest.raises(Refusal, match="overloaded"):
        mailbox.offer(3)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(mailbox.send, 3)
        await trio.sleep(5)
        assert (mailbox.unread_for, await mailbox.take(9)) == (5, [1, 2])
    assert await mailbox.take(9) == [3]


async def test_a_reminder_counts_from_when_it_was_first_set_since_it_was_last_cleared(autojump_clock, nursery):
    reminder, times = Reminder(10), []

    async def remind():
        times.append(trio.current_time())

    nursery.start_soon(reminder.serve, remind)
    for at, step in [(0, "set"), (5, "set"), (20, "set"), (21, "clear"), (22, "set"), (40, "set"), (41, "clear")]:
        await trio.sleep_until(at)
        getattr(reminder, step)()
    await trio.sleep(100)
    assert times == [10, 32]


async def test_a_supervisor_restarts_passing_failures_and_no_others(autojump_clock):
    failures = [ZeroDivisionError(), Refusal(Code.TRANSPORT), Refusal(Code.TRANSPORT)]

    async def serve():
        raise failures.pop()

    with pytest.RaisesGroup(ZeroDivisionError):
        async with open_supervisor("root") as supervisor:
            actor = supervisor.start("child", serve)
            await trio.sleep_forever()
    assert actor.restarts == 2


@pytest.mark.parametrize("queued", [0, 1, 2])
async def test_a_shielded_task_does_not_wait_for_an_actor_that_has_ended(queued):
    mailbox, refusals = Mailbox(1), []

    async def ask():
        with trio.CancelScope(shield=True, relative_deadline=5), pytest.raises(Refusal) as caught:
            await mailbox.ask("question", Promise())
        refusals.append(caught.value)

    async with trio.open_nursery() as nursery:
        async with open_supervisor("root") as root:
            root.start("deaf", trio.sleep_forever, mailbox)
            for _ in range(queued):
                nursery.start_soon(ask)
            await trio.testing.wait_all_tasks_blocked()
        await ask()
    assert len(refusals) == queued + 1


def failing_when_stopped(*errors):
    """An actor whose tasks fail in the same moment as its cancellation comes."""

    async def fail(error):
        try:
            await trio.sleep_forever()
        finally:
            raise error

    async def serve():
        async with trio.open_nursery() as nursery:
            for error in errors:
                nursery.start_soon(fail, error)
            await trio.sleep_forever()

    return serve


async def test_a_refusal_as_an_actor_stops_ends_neither_its_siblings_nor_the_daemon():
    async with open_supervisor("root") as root:
        first = root.start("first", failing_when_stopped(Refusal(Code.PROVIDER_EXITED)))
        root.start("second", failing_when_stopped(Refusal(Code.TRANSPORT)))
        await trio.testing.wait_all_tasks_blocked()
        await first.stop()
        assert [(child.name, child.restarts) for child in root.view().children] == [("second", 0)]
    assert not root.view().children


async def test_a_fault_as_an_actor_stops_is_not_hidden():
    with pytest.raises(ExceptionGroup) as caught:
        async with open_supervisor("root") as root:
            root.start("child", failing_when_stopped(Refusal(Code.TRANSPORT), ZeroDivisionError()))
            await trio.testing.wait_all_tasks_blocked()
    assert caught.group_contains(ZeroDivisionError)
