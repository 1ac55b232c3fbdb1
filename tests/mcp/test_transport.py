"""Who may post to the endpoint, and what malformed or oversized input gets."""

import json

import pytest

from gatepost.daemon.hub.mcp.origin import check_origin
from gatepost.protocol.errors import Refusal
from tests.mcp.clients import LEGACY, message, modern, opened, tool_call
from tests.support.agent import Agent

ECHO = tool_call("fx__echo", text="hi")
MODERN_ECHO, MIRRORS = modern(ECHO)


@pytest.fixture(scope="module")
def agent(module_stack):
    module_stack.add_fixture()
    return module_stack.agent()


def post(agent, body, headers=None):
    return agent.http("POST", agent.path, body, headers)


@pytest.mark.parametrize("path", ["/mcp", "/mcp/fx"])
@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer nonsense", "Basic YTpi", "Bearer \xff"])
def test_a_bad_token_gets_401_and_learns_where_to_sign_in(agent, path, authorization):
    with opened(Agent(agent.url, "", path), ECHO, {"Authorization": authorization}) as connection:
        response = connection.getresponse()
    assert response.status == 401
    metadata = f'resource_metadata="{agent.url}/.well-known/oauth-protected-resource{path}"'
    assert response.getheader("WWW-Authenticate").startswith("Bearer ")
    assert response.getheader("WWW-Authenticate").endswith(metadata)


def test_a_revoked_token_gets_401_for_every_request(module_stack, agent):
    revoked = module_stack.agent("revoked")
    assert revoked.call("fx__echo").state == "succeeded"
    module_stack.cli("token", "revoke", "revoked")
    for body in [ECHO, tool_call("absent"), [ECHO], message("ping"), message("tools/list"), message("x", id=None)]:
        assert post(revoked, body).status == 401, body
    assert revoked.http("GET", "/mcp").status == 401


def test_a_foreign_origin_or_host_gets_403(agent):
    assert post(agent, ECHO, {"Origin": agent.url}).status == 200
    for headers in [{"Origin": "https://site.example"}, {"Origin": "null"}, {"Host": "site.example"}]:
        assert post(agent, ECHO, headers).status == 403


@pytest.mark.parametrize(
    ("url", "fronted", "host", "origin", "allowed"),
    [
        ("http://127.0.0.1:8471", False, b"localhost:8471", b"http://localhost:8471", True),
        ("http://127.0.0.1:8471", False, b"[::1]:8471", None, True),
        ("http://127.0.0.1:8471", False, b"127.0.0.1:8471", b"http://127.0.0.1:3000", False),
        ("http://127.0.0.1:8471", False, b"site.example:8471", b"http://site.example:8471", False),
        ("http://127.0.0.1:8471", False, b"127.0.0.1.site.example", None, False),
        ("http://127.0.0.1:8471", False, b"[", None, False),
        ("https://hub.example", False, b"HUB.example", b"https://hub.example:443", True),
        ("https://hub.example", True, b"upstream:8471", b"https://hub.example", True),
        ("https://hub.example", True, b"hub.example", b"http://hub.example", False),
        ("https://hub.example", True, b"site.example", b"http://site.example", False),
    ],
)
def test_which_hosts_and_origins_are_the_hubs_own(url, fronted, host, origin, allowed):
    if allowed:
        assert check_origin(url, fronted, host, origin) is None
    else:
        with pytest.raises(Refusal):
            check_origin(url, fronted, host, origin)


@pytest.mark.parametrize(
    ("asked", "given"),
    [("2025-03-26",) * 2, ("2025-06-18",) * 2, (LEGACY, LEGACY), ("2024-11-05", LEGACY), ([], LEGACY)],
)
def test_initialize_agrees_on_a_revision(agent, asked, given):
    assert post(agent, message("initialize", {"protocolVersion": asked})).body["result"]["protocolVersion"] == given


def test_a_session_that_another_pod_began_is_served(agent):
    assert post(agent, ECHO, {"Mcp-Session-Id": "from-elsewhere"}).body["result"]["content"][0]["text"] == "hi"


@pytest.mark.parametrize(
    ("body", "headers", "status", "code"),
    [
        (b"", {}, 400, -32700),
        (b'{"jsonrpc":', {}, 400, -32700),
        (b'"\xff"', {}, 400, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/list"}', {}, 400, -32700),
        (b"42", {}, 400, -32600),
        (b"[]", {}, 400, -32600),
        (b"[" * 100_000 + b"]" * 100_000, {}, 413, -32600),
        ({"jsonrpc": "2.0", "id": 1}, {}, 400, -32600),
        (ECHO | {"jsonrpc": "1.0"}, {}, 400, -32600),
        (ECHO | {"id": None}, {}, 400, -32600),
        (ECHO | {"id": {}}, {}, 400, -32600),
        (ECHO | {"params": []}, {}, 400, -32600),
        (message("tools/call"), {}, 200, -32602),
        (message("tools/call", {"name": "a\0b"}), {}, 200, -32602),
        (message("tools/call", {"name": "fx__echo", "arguments": []}), {}, 200, -32602),
        (message("tools/call", {"name": "fx__echo", "_meta": 1}), {}, 200, -32602),
        (ECHO, {"Idempotency-Key": "k" * 256}, 200, -32602),
        (message("resources/list"), {}, 200, -32601),
        (ECHO, {"MCP-Protocol-Version": "1999-01-01"}, 400, -32022),
        ([ECHO], {"MCP-Protocol-Version": LEGACY}, 400, -32600),
        ([ECHO], {"Idempotency-Key": "k"}, 400, -32600),
        ([message("ping")] * 257, {}, 413, -32600),
        (ECHO, MIRRORS, 400, -32602),
        (MODERN_ECHO, {}, 400, -32020),
        (MODERN_ECHO, MIRRORS | {"Mcp-Method": "tools/list"}, 400, -32020),
        (MODERN_ECHO, MIRRORS | {"Mcp-Name": "fx__count"}, 400, -32020),
        (MODERN_ECHO, MIRRORS | {"mcp-name": "fx__count"}, 400, -32020),
        (*modern(message("ping")), 404, -32601),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_bad_input_gets_its_error_and_reaches_no_provider(module_stack, agent, body, headers, status, code):
    before = len(module_stack.ledger())
    response = post(agent, body, headers)
    assert (response.status, response.body["error"]["code"]) == (status, code)
    assert len(module_stack.ledger()) == before


def test_a_request_saved_by_a_windows_editor_is_served(agent):
    saved = json.dumps(ECHO, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert post(agent, saved).body["result"]["content"][0]["text"] == "hi"


def test_an_oversized_body_is_refused_before_it_is_sent(agent):
    with opened(agent, None, {"Content-Length": str(17 << 20)}) as connection:
        response = connection.getresponse()
        assert response.status == 413
        assert "max_argument_bytes" in json.load(response)["error"]["message"]


def test_a_body_that_stalls_disturbs_no_other_caller(agent):
    with opened(agent, None, {"Content-Length": "100"}):
        assert agent.call("fx__echo", text="served").text == "served"


def test_a_batch_answers_each_request_and_no_notification(agent):
    batch = [
        tool_call("fx__echo", "a", text="A"),
        message("x", id=None),
        message("ping", id=2),
        7,
        message("initialize"),
    ]
    echoed, pinged, *refused = post(agent, batch).body
    assert (echoed["id"], echoed["result"]["content"][0]["text"]) == ("a", "A")
    assert pinged == {"jsonrpc": "2.0", "id": 2, "result": {}}
    assert [(answer["id"], answer["error"]["code"]) for answer in refused] == [(None, -32600), (1, -32600)]
    assert post(agent, [message("notifications/initialized", id=None)]) == (202, b"")


def test_other_methods_and_paths_are_refused(agent):
    assert agent.http("DELETE", "/mcp").status == 405
    assert agent.http("GET", "/mcp", None, {"MCP-Protocol-Version": "2026-07-28"}).status == 405
    assert agent.http("POST", "/mcp/a/b%00", ECHO).status == 404
    assert agent.http("POST", "/mcp/", ECHO).status == 200
