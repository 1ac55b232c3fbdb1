"""The hub's own checks on a receipt. A device makes the same ones first, so here the test writes the receipts.

Each call is really admitted and stays in flight. Its report then goes to a second settlement on the same database.
"""

import json
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import msgspec
import pytest
import trio

from gatepost import ToolCall
from gatepost.capabilities.keys import Purpose, Signer
from gatepost.daemon.actors.mailbox import Promise
from gatepost.daemon.hub.authority import Authorities
from gatepost.daemon.hub.bridge import Bridge
from gatepost.daemon.hub.database import open_database
from gatepost.daemon.hub.meter import Meter
from gatepost.daemon.hub.receipts import take_report
from gatepost.daemon.hub.settlement import Settlement
from gatepost.daemon.hub.signals import Signals
from gatepost.daemon.settings import Settings
from gatepost.protocol.calls import Artifact, Receipt, Subject
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.frames import Report
from gatepost.protocol.requests.decisions import Reconcile
from gatepost.protocol.results import reference
from gatepost.protocol.states import Event
from tests.support.owner import approve

SHOT = {"name": "shot", "mediaType": "image/png", "observation": True, "when": {"field": "n", "equals": 2}}
CONTRACT = {
    "outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
    "_meta": {"gatepost": {"artifacts": [{"name": "note", "mediaType": "text/plain"}, SHOT]}},
}
NOTE, PICTURE = Artifact("note", "text/plain", b"noted"), Artifact("shot", "image/png", b"\x89PNG\r\n\x1a\n...")
SIGNER = Signer(bytes(32), "stable")


@pytest.fixture(scope="module")
def desk(module_stack):
    (overlay := module_stack.files / "tools.json").write_text(json.dumps({"sleep": CONTRACT}))
    module_stack.add_fixture("fx", "--tools", overlay, flags=("--concurrency", 64))
    yield module_stack
    (module_stack.files / "end").touch()


def hand_off(desk, client, tool="fx__sleep"):
    session = client.new_session()
    [call] = client.hand_off(session, ToolCall(tool, {"until": str(desk.files / "end")}))
    return session, call.id


def result(n=1, returned=(NOTE,), **more):
    meta = {"gatepost": {"artifacts": [reference(artifact) for artifact in returned]}}
    return {"content": [], "structuredContent": {"n": n}, "_meta": meta} | more


@asynccontextmanager
async def open_settlement(desk):
    async with open_database(desk.host.env["GATEPOST_DATABASE"]) as db, trio.open_nursery() as nursery:
        hub = SimpleNamespace(db=db, settings=Settings(max_result_bytes=4096), signals=Signals(), meter=Meter())
        hub.settlement, hub.bridge = Settlement(hub), Bridge(hub)
        nursery.start_soon(hub.settlement.serve)
        nursery.start_soon(hub.settlement.serve_large)
        yield hub
        nursery.cancel_scope.cancel()


def report(desk, call, value=None, committed=(NOTE,), tampered=None, **lies):
    """The code that the hub refused the receipt with, or None. `tampered` is in force while it settles."""

    async def submit():
        [row] = desk.sql("SELECT * FROM calls WHERE id = %s", call)
        async with open_settlement(desk) as hub:
            snapshot = await Authorities(hub).load(row["device"])
            body, served = to_json(value or result()), snapshot.served[row["tool"]]
            authority = msgspec.structs.replace(served.authority, **lies.pop("authority", {}))
            fields = {name: row[name] for name in ("device", "generation", "link")} | {
                "call": call,
                "outcome": Event.SUCCEEDED,
                "at": 0,
                "subject": Subject(authority, lies.pop("body_digest", row["body_digest"])),
                "result_digest": digest_bytes(body),
                "artifacts": tuple(map(reference, committed)),
            }
            receipt, ack = Receipt(**fields | lies), Promise()
            device = msgspec.structs.replace(snapshot.device, id=receipt.device, generation=receipt.generation)
            link = SimpleNamespace(
                device=device, public_key=SIGNER.public_key, sent={}, wire=SimpleNamespace(post=ack.keep)
            )
            with altered(desk, row, *tampered or ()):
                await take_report(hub, link, Report(SIGNER.sign(Purpose.RECEIPT, receipt), "", body, committed))
                return (await ack.wait()).refused

    return trio.run(submit)


@contextmanager
def altered(desk, call, table=None, column=None, value=None):
    if table is None:
        yield
        return
    key = {"devices": "device", "tokens": "token", "connections": "connection"}.get(table, "session")
    where, found = "session" if table == "work" else "id", call[key]
    [before] = desk.sql(f"SELECT {column} FROM {table} WHERE {where} = %s", found)
    desk.sql(f"UPDATE {table} SET {column} = %s WHERE {where} = %s", value, found)
    try:
        yield
    finally:
        desk.sql(
            f"UPDATE {table} SET {column} = %s WHERE {where} = %s", before[column], value if column == "id" else found
        )


def everything_about(desk, call):
    return desk.sql(
        """SELECT to_jsonb(c) - 'due_at' AS call, to_jsonb(w) AS work, b.result,
                  (SELECT count(*) FROM facts WHERE call = c.id) AS facts,
                  (SELECT count(*) FROM artifacts WHERE call = c.id) AS artifacts,
                  (SELECT count(*) FROM messages WHERE session = c.session) AS messages
           FROM calls c JOIN work w USING (session) JOIN bodies b ON b.call = c.id WHERE c.id = %s""",
        call,
    )


@pytest.mark.parametrize(
    "disagreement",
    [
        {"device": "0" * 16},
        {"generation": 2},
        {"link": "0" * 16},
        {"body_digest": "0" * 64},
        {"authority": {"release": "0" * 64}},
        {"artifacts": (reference(PICTURE),)},
        {"tampered": ("devices", "owner", "stranger")},
        {"tampered": ("connections", "id", "0" * 16)},
        {"tampered": ("tokens", "generation", 2)},
        {"tampered": ("sessions", "token", "0" * 16)},
        {"tampered": ("sessions", "device", "0" * 16)},
        {"tampered": ("sessions", "lineage", "0/")},
        {"tampered": ("work", "token", "0" * 16)},
        {"tampered": ("work", "open_calls", 0)},
    ],
    ids=lambda case: ".".join(case.get("tampered", ["call", *case])[:2]),
)
def test_a_receipt_that_disagrees_with_any_joined_row_is_refused_and_changes_nothing(desk, client, disagreement):
    desk.sql("INSERT INTO owners VALUES ('stranger') ON CONFLICT DO NOTHING")
    _, call = hand_off(desk, client)
    before = everything_about(desk, call)
    assert report(desk, call, **disagreement) == "receipt_refused"
    assert everything_about(desk, call) == before
    assert report(desk, call) is None
    assert [message.state for message in client.claim(0).messages] == ["succeeded"]


def test_a_repeated_receipt_changes_nothing(desk, client):
    _, call = hand_off(desk, client)
    both = (NOTE, PICTURE)
    assert report(desk, call, result(2, both), both) is None
    settled = everything_about(desk, call)
    assert report(desk, call, result(2, both), both) is None
    assert everything_about(desk, call) == settled
    assert client.artifact(client.claim(0).messages[0], "shot") == PICTURE.data


JPEG, HTML = Artifact("shot", "image/png", b"\xff\xd8\xff..."), Artifact("note", "text/html", b"noted")
LONGER, ALTERED = (
    Artifact("shot", "image/png", PICTURE.data + b"."),
    Artifact("shot", "image/png", PICTURE.data[:-1] + b"!"),
)
HUGE = Artifact("note", "text/plain", bytes(5000))
FAILURES = {
    "output schema": (result("one"), (NOTE,), "breaks the output schema"),
    "no tool result": (result(content="text"), (NOTE,), "not a list of content blocks"),
    "size": (result(padding="x" * 5000), (NOTE,), "max_result_bytes"),
    "size of an artifact": (result(1, [HUGE]), (HUGE,), "max_result_bytes"),
    "declared and missing": (result(1, ()), (), "not those that it declares"),
    "due and missing": (result(2), (NOTE,), "not those that it declares"),
    "not due": (result(1, (NOTE, PICTURE)), (NOTE, PICTURE), "not those that it declares"),
    "not returned": (result(1, ()), (NOTE,), "not those that it committed"),
    "declared type": (result(1, [HTML]), (HTML,), "not of its declared type"),
    "observation's type": (result(2, (NOTE, JPEG)), (NOTE, JPEG), "not the image that it claims"),
    "observation's size": (result(2, (NOTE, LONGER)), (NOTE, PICTURE), "not those that it committed"),
    "observation's digest": (result(2, (NOTE, ALTERED)), (NOTE, PICTURE), "not those that it committed"),
}


@pytest.mark.parametrize(("value", "committed", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_result_that_fails_a_check_settles_as_failed(desk, client, http, value, committed, cause):
    _, call = hand_off(desk, client)
    assert report(desk, call, value, committed) is None
    [message] = client.claim(0).messages
    assert (message.state, "The tool did run" in message.text, cause in message.text) == ("failed", True, True)
    assert "structuredContent" not in message.content
    assert http("GET", f"/v1/calls/{call}/artifacts/note").status == 404


def test_stronger_evidence_corrects_what_a_session_was_told(desk, client):
    _, call = hand_off(desk, client, "fx__write")
    approve(desk, call)
    desk.sql("UPDATE calls SET due_at = now() - interval '1 minute' WHERE id = %s", call)
    assert client.wait(call).state == "uncertain"
    late, before = {"content": [{"type": "text", "text": "Late"}]}, everything_about(desk, call)
    assert report(desk, call, late, (), tampered=("work", "doubts", 0)) == "receipt_refused"
    assert everything_about(desk, call) == before

    desk.ask(Reconcile(call, False))
    client.complete(first := client.claim(0))
    assert report(desk, call, late, ()) is None
    told, corrected = client.claim(0).messages
    assert (told, told.state) == (first.messages[0], "reconciled_failed")
    assert (corrected.role, corrected.state, corrected.text) == ("correction", "reconciled_succeeded", "Late")
