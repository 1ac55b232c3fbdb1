"""Calls over MCP: progress, cancellation, keys, rounds, notices and sizes."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.mcp.clients import events, message, modern, new_session, opened, tool_call
from tests.support.agent import Agent, Result
from tests.support.stack import Machines, Stack, wait_until

LIMIT = 3_000_000
TRACE = "00-" + "a1" * 16 + "-" + "b2" * 8 + "-01"
CAN_ANSWER = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres):
    """A hub where a write waits long, with a small limit on results."""
    limits = {"GATEPOST_MAX_RESULT_BYTES": str(LIMIT), "GATEPOST_APPROVAL_WAIT": "60"}
    with Machines(tmp_path_factory) as machines:
        host = machines(env={"GATEPOST_DATABASE": postgres.new_database(), **limits})
        host.start("hub")
        stack = Stack(machines, host, "me", limits)
        stack.add_fixture(era="modern")
        yield stack


@pytest.fixture
def agent(stack):
    return stack.agent()


@pytest.fixture
def gate(stack, request):
    """The file that a sleeping tool waits for."""
    path = stack.files / request.node.name
    yield path
    path.touch()


def sleeping(stack, gate):
    """Waits until the provider has the call, and gives its id."""
    (entry,) = wait_until(lambda: [e for e in stack.ledger("sleep") if e["arguments"].get("until") == str(gate)])
    return entry["meta"]["gatepost"]["call"]


def state_of(stack, call):
    return stack.sql("SELECT state, code FROM calls WHERE id = %s", call)[0]


def result_of(connection):
    return Result(json.load(connection.getresponse())["result"])


def cancel(agent, session, id=1):
    assert (
        agent.http("POST", "/mcp", message("notifications/cancelled", {"requestId": id}, None), session).status == 202
    )


@pytest.mark.parametrize("with_session", [False, True])
def test_a_slow_and_a_fast_call_with_one_id_each_get_their_own_answer(stack, agent, gate, with_session):
    session = new_session(agent) if with_session else {}
    with opened(agent, tool_call("fx__sleep", until=str(gate)), session) as slow:
        sleeping(stack, gate)
        with opened(agent, tool_call("fx__echo", text="fast"), session) as fast:
            assert result_of(fast).text == "fast"
        gate.touch()
        assert result_of(slow).text == "slept"


def test_many_calls_with_one_id_never_cross(agent):
    texts = [f"call {number}" for number in range(64)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda text: agent.call("fx__echo", text=text).text, texts)) == texts


@pytest.mark.parametrize("era", [modern, lambda request: (request, {})], ids=["modern", "legacy"])
def test_progress_is_relayed_while_the_tool_runs(agent, gate, era):
    request = tool_call("fx__sleep", meta={"progressToken": "p"}, steps=18, seconds=0.18, until=str(gate))
    with opened(agent, *era(request)) as connection:
        stream = events(connection.getresponse())
        steps = [next(stream)["params"]]
        while steps[-1]["progress"] < 18:
            steps.append(next(stream)["params"])
        gate.touch()
        (answer,) = stream
    assert steps[-1] == {"progressToken": "p", "progress": 18, "total": 18, "message": "working"}
    assert len(steps) > 1 and Result(answer["result"]).state == "succeeded"


def test_a_caller_that_takes_no_stream_gets_json(agent):
    request = tool_call("fx__sleep", meta={"progressToken": 1}, steps=2, seconds=0.2)
    with opened(agent, request, {"Accept": "application/json"}) as connection:
        assert result_of(connection).text == "slept"


def test_a_legacy_cancellation_reaches_the_provider(stack, agent, gate):
    session, before = new_session(agent), len(stack.ledger("(cancelled)"))
    with opened(agent, tool_call("fx__sleep", until=str(gate)), session) as connection:
        sleeping(stack, gate)
        cancel(agent, session)
        assert list(events(connection.getresponse())) == []
    wait_until(lambda: len(stack.ledger("(cancelled)")) == before + 1)


def test_a_cancellation_never_stops_another_callers_call(stack, agent, gate):
    session = new_session(agent)
    with opened(agent, tool_call("fx__sleep", meta={"progressToken": 1}, until=str(gate)), session) as connection:
        stream = events(connection.getresponse())
        next(stream)  # From here on, the hub is watching for a cancellation.
        cancel(agent, new_session(agent))
        cancel(agent, {})
        cancel(agent, session, id="1")
        cancel(stack.agent(), session)
        gate.touch()
        assert [Result(answer["result"]).state for answer in stream] == ["succeeded"]


def test_hanging_up_cancels_a_modern_read(stack, agent, gate):
    before = len(stack.ledger("(cancelled)"))
    with opened(agent, *modern(tool_call("fx__sleep", until=str(gate)))):
        sleeping(stack, gate)
    wait_until(lambda: len(stack.ledger("(cancelled)")) == before + 1)


def waiting_write(stack):
    return wait_until(lambda: stack.sql("SELECT id FROM calls WHERE state = 'awaiting_approval'"))[0]["id"]


def test_hanging_up_withdraws_a_modern_write_that_still_waits(stack, agent):
    with opened(agent, *modern(tool_call("fx__write", value="withdrawn"))):
        call = waiting_write(stack)
    wait_until(lambda: state_of(stack, call) == {"state": "failed_before_dispatch", "code": "withdrawn"})


def test_a_legacy_write_outlives_a_lost_connection_and_its_repeat_collects_the_result(stack, agent):
    with opened(agent, tool_call("fx__write", value="once")):
        call = waiting_write(stack)
    stack.cli("approve", call, "--yes")
    wait_until(lambda: state_of(stack, call)["state"] == "succeeded")
    with opened(agent, tool_call("fx__write", id=2, value="once")) as connection:
        result = result_of(connection)
    assert (result.id, result.state) == (call, "succeeded")
    assert [entry["arguments"] for entry in stack.ledger("write")].count({"value": "once"}) == 1


def test_an_idempotency_key_is_the_same_in_the_header_and_in_meta(stack, agent):
    with opened(agent, tool_call("fx__write", value="keyed"), {"Idempotency-Key": '"k1"'}) as connection:
        stack.cli("approve", waiting_write(stack), "--yes")
        first = result_of(connection)
    assert (first.state, agent.call("fx__write", value="keyed", key="k1").id) == ("succeeded", first.id)
    assert agent.call("fx__write", value="other", key="k1").code == "key_reused"
    both = agent.rpc(
        "tools/call", {"name": "fx__write"}, {"gatepost": {"idempotencyKey": "a"}}, {"Idempotency-Key": "b"}
    )
    assert both.body["error"]["code"] == -32602


@pytest.mark.parametrize(
    ("meta", "headers", "seen"),
    [({"traceparent": TRACE}, {}, TRACE), ({}, {"traceparent": TRACE}, TRACE), ({"traceparent": "00-x"}, {}, None)],
)
def test_a_valid_traceparent_reaches_the_provider(agent, meta, headers, seen):
    result = agent.rpc("tools/call", {"name": "fx__report"}, meta, headers).body["result"]
    assert result["structuredContent"]["meta"].get("traceparent") == seen


def test_a_rounds_state_works_once_and_only_for_its_own_call(stack, agent):
    state = agent.rpc("tools/call", {"name": "fx__question"}, CAN_ANSWER).body["result"]["requestState"]
    retry = {"name": "fx__question", "inputResponses": {"who": {"action": "decline"}}, "requestState": state}
    before = len(stack.ledger())
    for caller, change in [(stack.agent(), {}), (agent, {"name": "fx__echo"}), (agent, {"requestState": "asked"})]:
        assert caller.rpc("tools/call", retry | change, CAN_ANSWER).body["error"]["code"] == -32602
    assert agent.rpc("tools/call", retry, CAN_ANSWER).body["result"]["structuredContent"]["state"] == "asked"
    assert agent.rpc("tools/call", retry, CAN_ANSWER).body["error"]["code"] == -32602
    assert len(stack.ledger()) == before + 1


def test_a_question_goes_only_to_a_client_that_can_answer(agent):
    status, body = agent.rpc("tools/call", {"name": "fx__question"})
    assert (status, body["error"]["code"]) == (400, -32021)
    assert body["error"]["data"]["requiredCapabilities"] == {"elicitation": {}}
    legacy = Result(agent.http("POST", "/mcp", tool_call("fx__question")).body["result"])
    assert legacy["isError"] and "2026-07-28" in legacy.text and "inputRequests" not in legacy


@pytest.mark.parametrize("size", [100_002, 2_000_001])
def test_a_large_result_in_chinese_arrives_intact(agent, size):
    assert agent.call("fx__blob", size=size, unit="汉").text == "汉" * (size // 3)


def test_a_result_past_the_limit_fails_that_call_alone_and_says_that_the_tool_ran(stack, agent, gate):
    with opened(agent, tool_call("fx__sleep", until=str(gate))) as other:
        sleeping(stack, gate)
        result = agent.call("fx__blob", size=LIMIT + 3, unit="汉")
        gate.touch()
        assert result_of(other).state == "succeeded"
    assert (result["isError"], result.state, result.code) == (True, "failed", "result_too_large")
    assert "did run" in result.text and "max_result_bytes" in result.text


def test_numbers_reach_the_provider_and_come_back_exact(agent):
    numbers = "[9007199254740993,-123456789012345678901234567890,0.1]"
    with opened(agent, tool_call("fx__echo", n=json.loads(numbers))) as connection:
        result = json.load(connection.getresponse(), parse_float=Decimal)["result"]
    assert result["structuredContent"]["n"] == json.loads(numbers, parse_float=Decimal)


def test_a_legacy_stream_tells_of_a_change_and_ends_with_its_token(stack):
    agent = stack.agent("listener")
    with opened(agent, None, new_session(agent), "GET") as connection:
        stream = events(connection.getresponse())
        stack.cli("tool", "set", "fx__crash", "deny")
        assert next(stream)["method"] == "notifications/tools/list_changed"
        stack.cli("token", "revoke", "listener")
        assert list(stream) == []


def test_a_listener_hears_nothing_of_tools_that_are_not_its_own(stack):
    agent = Agent(stack.url, stack.token("narrow", tools=["fx__echo"]))
    request = message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, "s")
    with opened(agent, *modern(request)) as connection:
        stream = events(connection.getresponse())
        assert next(stream)["params"]["notifications"] == {"toolsListChanged": True}
        stack.cli("tool", "set", "fx__shout", "deny")
        stack.cli("token", "revoke", "narrow")
        (last,) = stream
    assert last["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == "s"
