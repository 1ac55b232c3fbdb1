"""What a provider is sent, and what is made of its answer."""

import json
import os
import signal
from decimal import Decimal

import pytest
import trio
import trio.testing

from gatepost.protocol.calls import PathCaveat, Round
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import DELIVER_WEBHOOK, InboundEvent, WebhookDelivery, WebhookReading
from gatepost.protocol.requests.plugins import FromBuiltin
from gatepost.protocol.results import check_success
from gatepost.protocol.states import Event
from tests.providers.bench import refused, structured, text_of, until

SECRET = "canary-0123456789"
both_eras = pytest.mark.parametrize("era", ["legacy", "modern"])


@both_eras
async def test_a_call_carries_its_context_and_exact_arguments(bench, era):
    provider = await bench.add(era=era)
    arguments = {"n": 9007199254740993, "text": "你好\n\u2028"}
    call = bench.prepare("echo", arguments, idempotency_key="k1", traceparent="00-ab-cd-01")
    assert structured(await bench.send(call)) == arguments
    await bench.call("echo")
    first, second = (entry["meta"] for entry in bench.ledger())
    assert first["gatepost"].pop("token") != second["gatepost"]["token"]
    package = {"plugin": "fx", "version": "1.2.3", "release": provider.connection.release}
    assert first["gatepost"] == {"call": call.id, "package": package, "idempotencyKey": "k1"}
    assert first["traceparent"] == "00-ab-cd-01" and "progressToken" not in first
    assert ("io.modelcontextprotocol/protocolVersion" in first) == (era == "modern")
    assert structured(await bench.send(bench.prepare(""))) == {"tools": len(provider.connection.tools)}


async def test_concurrent_calls_each_get_their_own_answer_from_one_process(bench):
    await bench.add()
    answers = {}

    async def echo(number):
        answers[number] = await bench.text("echo", text=str(number) * (40_000 if number % 7 == 0 else 1))

    assert await bench.text("count") == "1"
    async with trio.open_nursery() as nursery:
        for number in range(200):
            nursery.start_soon(echo, number)
    assert answers == {number: str(number) * (40_000 if number % 7 == 0 else 1) for number in range(200)}
    assert await bench.text("count") == "2"


async def test_a_call_held_back_by_a_full_pipe_meets_its_guard_again_and_is_never_seen(bench):
    provider = await bench.add()
    revoked, checks = False, []

    def guard():
        checks.append(revoked)
        if revoked:
            raise Refusal(Code.FENCED)

    async def blocked():
        with refused(Code.FENCED):
            await bench.send(bench.prepare("count"), guard)

    os.kill(provider.pid, signal.SIGSTOP)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bench.send, bench.prepare("echo", {"text": "x" * 150_000}))
        await trio.testing.wait_all_tasks_blocked()
        nursery.start_soon(blocked)
        await trio.testing.wait_all_tasks_blocked()
        revoked = True
        os.kill(provider.pid, signal.SIGCONT)
    assert checks[-1] and await bench.text("count") == "1"


async def test_progress_is_relayed_and_cancelling_tells_the_provider(bench):
    await bench.add()
    call, reports = bench.prepare("sleep", {"steps": 3, "until": "never"}, progress=True), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(bench.send, call, lambda: None, reports.append)
        await until(lambda: len(reports) == 3)
        nursery.cancel_scope.cancel()
    assert [(r.call, r.progress, r.total) for r in reports] == [(call.id, step, 3) for step in (1, 2, 3)]
    await until(lambda: bench.ledger("(cancelled)"))
    assert len(bench.ledger("sleep")) == 1


async def test_concurrency_limits_the_calls_at_a_provider(bench):
    await bench.add(concurrency=2)
    gate = bench.files / "go"
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(bench.send, bench.prepare("sleep", {"until": str(gate)}))
        await until(lambda: len(bench.ledger()) >= 2)
        with trio.move_on_after(0.1):
            await bench.call("echo")
        assert len(bench.ledger()) == 2
        gate.touch()
    assert [entry["tool"] for entry in bench.ledger()] == ["sleep"] * 5


@both_eras
async def test_a_result_past_the_limit_fails_its_own_call_alone(bench, era):
    provider = await bench.add(era=era)
    pid, replies = provider.pid, {}

    async def fetch(size):
        replies[size] = await bench.call("blob", size=size, unit="汉")

    async with trio.open_nursery() as nursery:
        for size in (99_999, 12_000_000, 2_100_000, 3_000_000):
            nursery.start_soon(fetch, size)
    assert [text_of(replies[size]) for size in (99_999, 2_100_000)] == ["汉" * 33_333, "汉" * 700_000]
    for size in (3_000_000, 12_000_000):
        assert (replies[size].outcome, replies[size].code) == (Event.FAILED, Code.RESULT_TOO_LARGE)
        assert "did run" in replies[size].message
    assert provider.pid == pid


async def test_a_result_that_cannot_fit_is_refused_unparsed_and_spacing_is_not_counted(bench):
    await bench.add()
    line = '{"jsonrpc":"2.0","id":ID,"result":{"content":[],%s}}'
    duplicates = await bench.call("answer", line=line % ('"a":0,' * 500_000 + '"a":0'))
    spaced = await bench.call("answer", line=line % (" " * 3_000_000 + '"a":0'))
    assert (duplicates.code, spaced.outcome) == (Code.RESULT_TOO_LARGE, Event.SUCCEEDED)


async def test_each_kind_of_answer_gives_a_true_outcome_in_our_own_words(bench):
    await bench.add()
    said = {"content": [{"type": "text", "text": "theirs"}]}
    invalid = Event.FAILED, Code.RESULT_INVALID
    line = '{"jsonrpc":"2.0","id":ID,"result":%s}'
    for tool, arguments, expected in [
        ("answer", {"result": said | {"isError": True}}, (Event.FAILED, Code.TOOL_ERROR)),
        ("answer", {"error": {"code": -32000, "message": "theirs"}}, (Event.FAILED, Code.TOOL_ERROR)),
        ("answer", {"error": "theirs"}, (Event.FAILED, Code.TOOL_ERROR)),
        ("write", {"state": "not_started"}, (Event.FAILED, Code.NOT_STARTED)),
        ("write", {"state": "unknown"}, (Event.INTERRUPTED, Code.UNCERTAIN)),
        ("write", {"state": "theirs"}, invalid),
        ("typed", {"n": 2**80}, (Event.SUCCEEDED, None)),
        ("typed", {"n": "theirs"}, invalid),
        ("answer", {"result": ["theirs"]}, invalid),
        ("answer", {"result": {"content": "theirs"}}, invalid),
        ("answer", {"line": '{"id":ID}'}, invalid),
        ("answer", {"line": line % '{"theirs":1,"theirs":2}'}, invalid),
        ("answer", {"line": line % '{"theirs":NaN}'}, invalid),
        ("answer", {"line": line % '{"theirs":"\xff"}'}, invalid),
        ("answer", {"line": line % '{"theirs":"\\ud800"}'}, invalid),
        ("answer", {"line": line % ("[" * 100_000 + "]" * 100_000)}, invalid),
    ]:
        reply = await bench.send(bench.prepare(tool, arguments))
        assert (reply.outcome, reply.code) == expected, arguments
        assert "theirs" not in (reply.message or "")
    reply = await bench.call("answer", error={"code": -32000, "message": "theirs"})
    assert json.loads(reply.result)["isError"] and text_of(reply) == "theirs (JSON-RPC error -32000)"


async def test_a_long_decimal_survives_the_output_schema_check(bench):
    tools = bench.files / "tools.json"
    tools.write_text(json.dumps({"answer": {"outputSchema": {"properties": {"n": {"type": "number"}}}}}))
    await bench.add("--tools", tools)
    reply = await bench.call("answer", line='{"id":ID,"result":{"structuredContent":{"n":0.12345678901234567890123}}}')
    assert json.loads(reply.result, parse_float=Decimal)["structuredContent"]["n"] == Decimal(
        "0.12345678901234567890123"
    )


async def test_a_modern_provider_asks_for_input_and_gets_the_next_round(bench):
    await bench.add(era="modern")
    reply = await bench.send(bench.prepare("question", client_capabilities={"elicitation": {}, "roots": {}}))
    assert reply.outcome is Event.SUCCEEDED and json.loads(reply.result)["resultType"] == "input_required"
    assert bench.ledger()[0]["meta"]["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {}}
    reply = await bench.send(bench.prepare("question", round=Round({"who": {"action": "decline"}}, "asked")))
    assert structured(reply) == {"responses": {"who": {"action": "decline"}}, "state": "asked"}


async def test_a_providers_requests_are_answered_or_refused(bench):
    provider = await bench.add()

    async def ask(method, **params):
        return structured(await bench.call("ask_runner", method=method, params=params))

    assert (await ask("ping"))["result"] == {}
    assert (await ask("roots/list"))["error"]["code"] == -32601
    assert (await ask("gatepost/events/emit", id="1", type="t", conversation="c", payload={"a": 1}))["result"] == {}
    assert (await ask("gatepost/events/emit", id="2"))["error"]["code"] == -32602
    assert bench.events == [("fx", InboundEvent("1", "t", "c", {"a": 1}))]
    with refused(Code.TOOL_ERROR, "Method not found"):
        await provider.request(DELIVER_WEBHOOK, WebhookDelivery("push", "1", {}), WebhookReading)


async def test_an_artifact_is_committed_only_with_the_token_of_a_call_under_way(bench):
    await bench.add()
    reply = await bench.call("artifact", content="kept")
    assert [(artifact.name, artifact.data) for artifact in reply.artifacts] == [("note", b"kept")]
    reply = await bench.call("artifact", content="late", token=bench.ledger()[0]["meta"]["gatepost"]["token"])
    assert (reply.code, reply.artifacts) == (Code.RESULT_INVALID, ())


async def test_a_secret_is_masked_in_all_that_a_provider_says(bench):
    tools = bench.files / "tools.json"
    tools.write_text(json.dumps({"count": {"description": SECRET}, "bad": {"inputSchema": {"type": SECRET}}}))
    secrets = {"KEY": SECRET, "REGION": "europe-west"}
    provider = await bench.add("--tools", tools, secrets=secrets, unmasked=("REGION",))
    reports = []
    replies = [
        await bench.call("report"),
        await bench.call("answer", error={"code": 1, "message": SECRET, "data": [SECRET]}),
        await bench.call("artifact", content=f"key={SECRET}"),
    ]
    assert all(reply.masked for reply in replies) and not (await bench.call("echo", text="plain")).masked
    assert [structured(replies[0])["env"][name] for name in secrets] == ["[masked]", "europe-west"]
    assert replies[2].artifacts[0].data == b"key=[masked]"
    check_success(provider.tool("artifact")[0].accepted, json.loads(replies[2].result), replies[2].artifacts)
    await bench.send(bench.prepare("sleep", {"message": SECRET}, progress=True), on_progress=reports.append)
    event = {"id": "1", "type": "t", "conversation": "c", "payload": {"key": SECRET}}
    await bench.call("ask_runner", method="gatepost/events/emit", params=event)
    await bench.call("answer", line=f'noise {SECRET}\n{{"id":ID,"result":{{}}}}')
    await bench.call("shout", text=f"stderr {SECRET}")
    await until(lambda: "stderr [masked]" in provider.logbook.text())
    assert reports and bench.events and "noise [masked]" in provider.logbook.text()
    assert SECRET not in repr([replies, reports, bench.events, provider.logbook.text(), bench.published])


async def test_a_denial_names_its_remedy(bench, tmp_path):
    await bench.add()
    (tmp_path / "private").write_text("no")
    assert "gatepost plugin set fx --read DIR" in await bench.text("read_file", path=str(tmp_path / "private"))
    await bench.set(read=(str(tmp_path / "private"),))
    assert await bench.text("read_file", path=str(tmp_path / "private")) == "no"


async def test_a_path_caveat_follows_links(bench):
    inside = bench.files / "inside"
    (inside / "deep/er").mkdir(parents=True)
    (inside / "note").write_text("here")
    (inside / "out").symlink_to(bench.files)
    (inside / "down").symlink_to(inside / "deep/er")
    await bench.add()
    caveats = (PathCaveat("path", str(inside)),)
    allowed = [f"{inside}/note", f"{inside}/new", str(inside), [f"{inside}/note", f"{inside}/out/inside"]]
    for path in allowed:
        await bench.send(bench.prepare("echo", {"path": path}, paths=caveats))
    escapes = [f"{inside}/out/x", f"{inside}/..", f"{inside}-twin", f"{inside}/down/../../x", f"{inside}/out/../x"]
    for path in (*escapes, "inside/note", f"{inside}/\0", [f"{inside}/note", "/"], [], 7, None):
        with refused(Code.NOT_PERMITTED):
            await bench.send(bench.prepare("echo", {"path": path}, paths=caveats))
    assert [entry["arguments"]["path"] for entry in bench.ledger()] == allowed

    await bench.add(name="files", source=FromBuiltin("files"), settings={"root": (".",)})
    for caveats in ((PathCaveat("path", str(inside)),), (PathCaveat("path", "inside"),)):
        assert "here" in text_of(await bench.send(bench.prepare("read", {"path": "inside/note"}, "files", caveats)))
        with refused(Code.NOT_PERMITTED):
            await bench.send(bench.prepare("read", {"path": "inside/out/fx.ledger"}, "files", caveats))
