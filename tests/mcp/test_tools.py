"""What an agent is shown of a provider's tools, and how their schemas are enforced."""

import base64
import json
import re

import pytest

from tests.mcp.clients import message, tool_call, typescript_client
from tests.support.agent import Agent
from tests.support.loopback_http import reply, serving

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
LONG = "n" * 60


def taking(**properties):
    return {"type": "object", "properties": properties}


SCHEMAS = {
    "defs": taking(n={"$ref": "#/$defs/small"}) | {"$defs": {"small": {"type": "integer", "maximum": 9}}},
    "draft7": taking(pair={"items": [{"type": "string"}, {"type": "integer"}]}) | {"$schema": DRAFT_7},
    "ahead": taking(word={"type": "string", "pattern": "^(?!no).+$"}),
    "loose": taking(anything=True, nothing=False),
    "mirrored": taking(
        region={"type": "string", "x-mcp-header": "Region"},
        inner=taking(n={"type": "integer", "x-mcp-header": "N"}, on={"type": "boolean", "x-mcp-header": "On"}),
    ),
}


@pytest.fixture(scope="module")
def fetched():
    return []


@pytest.fixture(scope="module")
def stack(module_stack, fetched):
    with serving(lambda handler: (fetched.append(handler.path), reply(handler, b"{}"))) as port:
        tools = {name: {"inputSchema": schema} for name, schema in SCHEMAS.items()}
        tools |= {name: {} for name in [LONG, LONG[:-1] + "m", "a.b", "a_b", *(f"t{n:03}" for n in range(300))]}
        tools["remote"] = {"inputSchema": taking(x={"$ref": f"http://127.0.0.1:{port}/schema.json"})}
        tools["answer"] = {"outputSchema": {"type": "array"}}
        (file := module_stack.files / "tools.json").write_text(json.dumps(tools))
        module_stack.add_fixture("fx", "--tools", file, era="modern")
        yield module_stack


@pytest.fixture(scope="module")
def agent(stack):
    return stack.agent()


def test_schemas_are_relayed_unchanged(agent):
    tools = {tool["name"]: tool for tool in agent.rpc("tools/list").body["result"]["tools"]}
    assert {name: tools[f"fx__{name}"]["inputSchema"] for name in SCHEMAS} == SCHEMAS
    assert tools["fx__typed"]["outputSchema"]["required"] == ["n"]


@pytest.mark.parametrize(
    ("tool", "good", "bad"),
    [
        ("defs", {"n": 9}, {"n": 10}),
        ("draft7", {"pair": ["a", 1]}, {"pair": [1, "a"]}),
        ("ahead", {"word": "yes"}, {"word": "nope"}),
    ],
)
def test_arguments_are_checked_in_the_schemas_own_dialect(stack, agent, tool, good, bad):
    assert agent.call(f"fx__{tool}", good).state == "succeeded"
    assert agent.call(f"fx__{tool}", bad).code == "invalid_arguments"
    assert [entry["arguments"] for entry in stack.ledger(tool)] == [good]


def test_a_result_is_checked_against_its_output_schema(agent):
    assert agent.call("fx__typed", n=1)["structuredContent"] == {"n": 1}
    assert agent.call("fx__typed", n="one").code == "result_invalid"


def test_a_schemas_reference_is_never_fetched(agent, fetched):
    assert "fx__remote" not in agent.tools()
    assert fetched == []


def test_awkward_names_become_short_stable_and_distinct(stack, agent):
    names = agent.tools()
    assert names == stack.agent().tools() and len(set(names)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    for name in names:
        if name.startswith(("fx__nnn", "fx__a_b")):
            assert agent.call(name, text="named").text == "named"
    called = [entry["tool"] for entry in stack.ledger() if entry["arguments"] == {"text": "named"}]
    assert sorted(called) == sorted([LONG, LONG[:-1] + "m", "a.b", "a_b"])


def test_a_token_for_five_of_three_hundred_tools_sees_five(stack):
    five = [f"fx__t{n:03}" for n in range(5)]
    narrow = stack.agent(tools=five)
    assert narrow.tools() == five
    assert Agent(stack.url, narrow.token, "/mcp/fx").tools() == [name.removeprefix("fx__") for name in five]
    assert narrow.call("fx__t005").code == "not_permitted"
    assert stack.ledger("t005") == []


def test_an_unknown_tool_is_a_protocol_error_that_names_the_code(agent):
    error = agent.rpc("tools/call", {"name": "fx__absent"}).body["error"]
    assert (error["code"], error["data"]["gatepost"]["code"]) == (-32602, "unknown_tool")


def test_the_typescript_client_takes_modern_schemas_and_output_that_is_no_object(agent):
    arguments = {"result": {"content": [], "structuredContent": [1, 2]}}
    seen = typescript_client(agent, ("fx__answer", arguments))
    assert seen["tools"] == agent.tools()
    assert seen["results"][0]["structuredContent"] == {"result": [1, 2]}
    assert seen["results"][0]["content"] == [{"type": "text", "text": "[1,2]"}]
    assert agent.call("fx__answer", arguments)["structuredContent"] == [1, 2]


def test_the_oldest_revision_gets_a_link_as_text(agent):
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    request = tool_call("fx__answer", result={"content": [link], "structuredContent": []})
    old, new = (
        agent.http("POST", "/mcp", request, {"MCP-Protocol-Version": version}).body["result"]["content"][0]
        for version in ("2025-03-26", "2025-06-18")
    )
    assert json.loads(old["text"]) == new == link


@pytest.mark.parametrize(
    ("arguments", "headers", "status"),
    [
        ({}, {}, 200),
        ({"region": "eu"}, {"Region": "eu"}, 200),
        ({"region": " 欧"}, {"Region": f"=?base64?{base64.b64encode(' 欧'.encode()).decode()}?="}, 200),
        ({"inner": {"n": 2**53 + 1, "on": False}}, {"N": f"{2**53 + 1}.0", "On": "false"}, 200),
        ({"region": "eu"}, {}, 400),
        ({}, {"Region": "eu"}, 400),
        ({"region": "eu"}, {"Region": "us"}, 400),
        ({"region": "eu"}, {"Region": "=?base64?ZXU?="}, 400),
        ({"inner": {"n": 2**53 + 1}}, {"N": str(2**53)}, 400),
    ],
)
def test_mirrored_arguments_must_agree_with_their_headers(stack, agent, arguments, headers, status):
    before = len(stack.ledger("mirrored"))
    headers = {f"Mcp-Param-{name}": value for name, value in headers.items()}
    response = agent.rpc("tools/call", {"name": "fx__mirrored", "arguments": arguments}, None, headers)
    assert (response.status, len(stack.ledger("mirrored")) - before) == (status, status == 200)
    assert status == 200 or response.body["error"]["code"] == -32020


def test_a_legacy_client_mirrors_nothing(agent):
    assert not agent.http("POST", "/mcp", tool_call("fx__mirrored", region="eu")).body["result"].get("isError")
    assert agent.http("POST", "/mcp", message("tools/list", {"cursor": "2"})).body["error"]["code"] == -32602
