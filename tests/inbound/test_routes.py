"""From a kit plugin's event to an agent's work."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.retention import prune
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.events import AddRoute, ListEvents, ListRoutes, RemoveRoute, ShowEvent
from gatepost.protocol.requests.tokens import RevokeToken, RotateToken
from tests.inbound.steps import add_emitter, follow, recorded, routed_agent
from tests.support.agent import Agent
from tests.support.stack import wait_until

AWKWARD = {"text": "nul \0, \u2028, 😀, '); -- \x1b[2J", "big": 2**63 - 1, "nested": [[{"": None}]]}


@pytest.fixture
def emit(stack):
    add_emitter(stack.device)
    return emitter_of(stack)


def emitter_of(stack):
    source = stack.agent("source")

    def emit(*ids, **fields):
        assert source.call("kit__emit", ids=ids, **fields).state == "succeeded"

    return emit


def journal_of(stack):
    """The runner must be stopped."""
    return closing(sqlite3.connect(stack.device.home.device / "journal/journal.sqlite", isolation_level=None))


def test_each_conversation_has_one_session_and_its_events_are_its_work(stack, emit):
    worker = stack.agent("worker")
    route = stack.cli("route", "add", "kit", "--token", "worker")
    assert stack.ask(AddRoute("kit", "worker")) == route
    emit("a", "b", value=AWKWARD)
    emit("c", conversation="two")

    a, b, c = follow(worker, "c")
    assert a["session"] == b["session"] != c["session"]
    claim = worker.http("POST", "/v1/claims", {"wait": 30}).body
    assert (claim["session"], claim["conversation"]) == (a["session"], "one")
    assert [(m["role"], m["content"]["id"]) for m in claim["messages"]] == [("event", "a"), ("event", "b")]
    assert claim["messages"][0]["content"]["payload"]["value"] == a["payload"]["value"] == AWKWARD

    listed = stack.device.cli("events")
    assert [(e["id"], e["plugin"], e["type"], e["agents"]) for e in listed] == [
        (i, "kit", "note", ["worker"]) for i in "cba"
    ]
    shown = stack.run("events", "show", a["cursor"]).stdout
    assert "routed to worker" in shown and "😀" in shown and "\x1b" not in shown

    add_emitter(stack.device, "twin")
    stack.ask(AddRoute("twin", "worker"))
    worker.call("twin__emit", ids=["d"])
    assert follow(worker, "d")[-1]["session"] != a["session"]  # Its conversation has the same name.


def test_an_event_with_no_live_route_is_kept_and_makes_no_work(stack, emit):
    emit("unrouted")
    recorded(stack, 1)
    worker = routed_agent(stack, "kit", glob="mail.*")
    emit("other type")
    emit("routed", type="mail.received")
    assert [event["id"] for event in follow(worker, "routed")] == ["routed"]

    rotated = Agent(stack.url, stack.ask(RotateToken("worker"))["token"])
    emit("after rotation", type="mail.received")
    assert len({event["session"] for event in follow(rotated, "after rotation")}) == 1

    stack.ask(RevokeToken("worker"))
    successor = stack.agent("worker")
    emit("revoked", type="mail.received")
    recorded(stack, 5)
    (route,) = stack.ask(ListRoutes())
    assert route["fenced"] == "its token was revoked"
    stack.ask(RemoveRoute(route["id"]))
    emit("removed", type="mail.received")

    assert [e["state"] for e in recorded(stack, 6)] == [
        "no_route",
        "no_route",
        "routed",
        "routed",
        "fenced",
        "no_route",
    ]
    assert [event["id"] for event in stack.ask(ListEvents(state="fenced"))] == ["revoked"]
    assert stack.sql("SELECT length FROM session_states WHERE owner = %s", stack.owner) == [{"length": 2}]
    assert successor.http("GET", "/v1/events").body == {"events": [], "cursor": 0}
    assert rotated.http("GET", "/v1/events").status == 401


def test_events_come_in_pages_and_open_only_to_their_owner_device_and_token(stack, emit):
    mail, both = routed_agent(stack, "kit", "mail", "mail.*"), routed_agent(stack, "kit", "both")
    stack.ask(AddRoute("kit", "both", "mail.*"))
    emit("note")
    emit("mail", type="mail.received")
    assert [event["id"] for event in follow(both, "mail")] == ["note", "mail"]
    (event,) = follow(mail, "mail")

    emit("big1", "big2", "big3", padding=2_200_000)
    recorded(stack, 5)
    for query, ids in ("limit=1", ["note"]), (f"after={event['cursor']}", ["big1", "big2"]):
        assert [found["id"] for found in both.http("GET", f"/v1/events?{query}").body["events"]] == ids

    narrowed = Agent(stack.url, stack.cli("token", "narrow", mail.token, "--tool", "kit__emit")["token"])
    assert narrowed.http("GET", "/v1/events").body["code"] == "not_permitted"
    for query in "after=x", "after=-1", "limit=0", "wait=nan", "aftr=1", f"after={10**30}":
        assert mail.http("GET", f"/v1/events?{query}").body["code"] == "invalid_request"

    other, route = stack.add_device("other"), stack.ask(ListRoutes())[0]["id"]
    for ask in (lambda r: stack.host.ask("hub", r, "stranger")), (lambda r: other.ask("runner", r)):
        assert ask(ListEvents()) == ask(ListRoutes()) == []
        for request in ShowEvent(event["cursor"]), RemoveRoute(route), AddRoute("kit", "mail"):
            with pytest.raises(Refusal) as refused:
                ask(request)
            assert refused.value.code is Code.NOT_FOUND


def test_an_event_commits_with_its_work_and_is_not_overtaken_while_it_waits(stack, emit):
    worker = routed_agent(stack, "kit")
    emit("first")
    (first,) = follow(worker, "first")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with psycopg.connect(stack.host.env["GATEPOST_DATABASE"]) as blocker:
        blocker.execute("SELECT FROM work WHERE session = %s FOR UPDATE", [first["session"]])
        emit("slow")
        wait_until(lambda: stack.sql(waiting))
        emit("quick", conversation="two")
        assert worker.http("GET", f"/v1/events?after={first['cursor']}").body["events"] == []
        assert len(recorded(stack)) == 1  # The event's row waits with its work.
        stack.runner.restart()
    assert [event["id"] for event in follow(worker, "quick", first["cursor"])] == ["slow", "quick"]


def test_an_event_that_the_hub_cannot_take_is_kept_and_blocks_no_other(make_stack):
    limits = {f"GATEPOST_MAX_{name}_BYTES": "4096" for name in ("ARGUMENT", "RESULT", "WEBHOOK")}
    stack = make_stack()
    add_emitter(stack.device)
    emit, worker = emitter_of(stack), routed_agent(stack, "kit")
    stack.runner.stop()
    with journal_of(stack) as journal:
        journal.execute("INSERT INTO events VALUES ('torn', ?)", [b'{"device": "'])
    stack.hub.stop()
    stack.hub.env = limits
    stack.hub.start()
    stack.runner.start()
    stack.device.wait_connected()

    emit("large", padding=2_000_000)
    emit("small")
    assert [event["id"] for event in follow(worker, "small")] == ["small"]

    stack.hub.stop()
    stack.hub.env = {}
    stack.hub.start()
    assert len(follow(worker, "large")[-1]["payload"]["padding"]) == 2_000_000
    stack.runner.stop()
    with journal_of(stack) as journal:
        assert journal.execute("SELECT key FROM events").fetchall() == [("torn",)]


def test_a_full_journal_refuses_events_until_the_hub_has_taken_some(make_stack):
    stack = make_stack(env={"GATEPOST_MAX_JOURNAL_BYTES": str(2**20)})
    add_emitter(stack.device)
    emit, worker = emitter_of(stack), routed_agent(stack, "kit")
    with psycopg.connect(stack.host.env["GATEPOST_DATABASE"]) as blocker:
        blocker.execute("LOCK events")
        emit("first", "second", padding=600_000)
        assert "max_journal_bytes" in worker.call("kit__emit", ids=["refused"]).text
    wait_until(lambda: worker.call("kit__emit", ids=["third"]).state == "succeeded")
    assert [event["id"] for event in follow(worker, "third")] == ["first", "second", "third"]


async def test_retention_prunes_an_old_event_with_its_outbox_row(stack, emit):
    worker = routed_agent(stack, "kit")
    emit("old", "new")
    old, new = follow(worker, "new")
    stack.sql("UPDATE events SET received_at = now() - interval '31 days' WHERE number = %s", old["cursor"])
    async with open_database(stack.host.env["GATEPOST_DATABASE"]) as db:
        await prune(db, datetime.now(UTC) - timedelta(days=30))
    assert follow(worker, "new") == [new]
    assert not stack.sql("SELECT 1 FROM outbox WHERE event = %s", old["cursor"])


def test_an_event_from_before_a_revocation_makes_no_work_after_the_next_enrolment(stack, emit):
    emit("first")
    recorded(stack, 1)
    with psycopg.connect(stack.host.env["GATEPOST_DATABASE"]) as blocker:
        lock = "SELECT pg_advisory_xact_lock(hashtext('inbound'), hashtext(id)) FROM devices WHERE owner = %s"
        blocker.execute(lock, [stack.owner])
        emit("stale")
        stack.runner.kill()
        wait_until(lambda: "link closed" in stack.hub.log.rpartition(f"owner={stack.owner}")[2])
    stack.ask(RevokeDevice("laptop"))
    stack.device.cli("enroll", stack.cli("pair")["code"], "--name", "laptop", "--yes")
    worker = routed_agent(stack, "kit")
    stack.runner.start()
    stack.device.wait_connected()

    assert stack.agent().call("kit__emit", ids=["fresh"]).state == "succeeded"
    assert [event["id"] for event in follow(worker, "fresh")] == ["fresh"]
    assert [(event["id"], event["state"]) for event in recorded(stack)[1:]] == [
        ("stale", "fenced"),
        ("fresh", "routed"),
    ]
