from datetime import UTC, datetime

import trio

from gatepost import Client, Said, ToolCall
from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.retention import prune
from tests.support.owner import approve
from tests.support.stack import wait_until


def test_old_bodies_go_but_never_an_uncertain_calls_or_a_live_sessions(make_stack):
    stack = make_stack(env={"GATEPOST_APPROVAL_WAIT": "0"})
    stack.add_fixture()
    client, other = Client(stack.url, stack.token()), Client(stack.url, stack.token(tools=["fx__art*"]))

    def session_with(tool, arguments, client=client):
        [call] = client.hand_off(session := client.new_session(), ToolCall(tool, arguments))
        return session.id, call

    def finished(client=client):
        session, call = session_with("fx__artifact", {"content": "kept"}, client)
        return session, client.wait(call).id

    def written(call):
        approve(stack, call.id)
        return client.wait(call).id

    def column(query):
        return {value for row in stack.sql(query) for value in row.values()}

    async def prune_to(cutoff):
        async with open_database(stack.host.env["GATEPOST_DATABASE"]) as db:
            await prune(db, cutoff, most=2)

    running = finished()
    client.claim(0, lease=600)
    for _ in range(5):
        finished()
        client.complete(client.claim(0))
    woken_later = finished()
    client.complete(client.claim(0))
    finished(other)  # Its work is pending, and nobody ever claims it.
    waiting = session_with("fx__write", {"value": "waiting"})
    parked = session_with("fx__write", {"state": "unknown"})
    written(parked[1])
    doubted = written(client.call("fx__write", {"state": "unknown", "value": 2}))
    old_write = written(client.call("fx__write", key="old"))
    client.call("fx__artifact", {"content": "old"})
    ends_later = client.call("fx__write", {"value": "slow"})
    calls, cutoff = column("SELECT id FROM calls"), datetime.now(UTC)
    written(ends_later)
    client.post(woken_later[0], Said("user", "Again"))

    trio.run(prune_to, cutoff)
    alive = [running, woken_later]
    assert column("SELECT id FROM sessions") == {waiting[0], parked[0], *(session for session, _ in alive)}
    assert column("SELECT call FROM artifacts") == {call for _, call in alive}
    needed = {waiting[1].id, parked[1].id, doubted, ends_later.id, *(call for _, call in alive)}
    assert column("SELECT call FROM bodies") == needed
    assert len(column("SELECT digest FROM tool_lists")) == 1
    assert calls <= column("SELECT id FROM calls")
    assert client.artifact(client.session(running[0]).messages[0], "note") == b"kept"
    again = client.call("fx__write", key="old")
    assert (again.id, again.succeeded, "not available" in again.text) == (old_write, True, True)

    stack.hub.env["GATEPOST_RETENTION_DAYS"] = "0.000001"
    stack.hub.restart()
    wait_until(lambda: column("SELECT call FROM bodies") == needed - {ends_later.id, woken_later[1]})
