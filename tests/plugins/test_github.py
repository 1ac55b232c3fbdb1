import json
import re
import socket
import time

import jsonschema_rs
import msgspec
import pytest

from gatepost.protocol.provider import DELIVER_WEBHOOK, ONLINE, REGISTER_WEBHOOK, WebhookReading
from tests.support.github_mock import REPO, GitHubMock
from tests.support.http_mock import HttpMock, Reply, route
from tests.support.outside import NODE_MODULES, installed
from tests.support.provider_driver import PATIENCE, Driver, state, text, until

OCTOKIT = NODE_MODULES / "@octokit"


class Endpoint(HttpMock):
    """Where a hub would take webhooks."""

    status = 200

    @route("POST", "/hook")
    def _hook(self, _request):
        return Reply(self.status)


def start(url, folder):
    return Driver.builtin("github", folder, {"api_url": url}, {"token": GitHubMock.token + "\n"})


@pytest.fixture(scope="module")
def mock():
    with GitHubMock() as mock:
        yield mock


@pytest.fixture(scope="module")
def plugin(mock, tmp_path_factory):
    with start(mock.url, tmp_path_factory.mktemp("github")) as plugin:
        yield plugin


def deliver(plugin, event, payload):
    return plugin.request(DELIVER_WEBHOOK, {"event": event, "delivery": "guid-1", "payload": payload})["result"]


def register(plugin, url, secret="s", repo=REPO):
    return plugin.request(REGISTER_WEBHOOK, {"repo": repo, "url": url, "secret": secret})


def as_json_schema(node):
    """OpenAPI 3.0 has `nullable` where JSON Schema has a type."""
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


def test_every_tool_and_the_mock_agree_with_githubs_description(tmp_path):
    with GitHubMock() as mock, Endpoint() as endpoint, start(mock.url, tmp_path) as plugin:
        tools = plugin.tools()

        def value(tool, **arguments):
            result = plugin.value(tool, arguments if tool == "search_issues" else {"repo": REPO, **arguments}, "k")
            jsonschema_rs.validate(tools[tool]["outputSchema"], result)
            return result

        for secret in ("old", "new"):
            register(plugin, f"{endpoint.url}/hook", secret)
        endpoint.status = 503
        mock.add_issue("Crash at start")["labels"] = ["bug"]
        mock.add_issue("Fix the crash", diff="--- a\n+++ b\n")
        plugin.notify(ONLINE)
        until(lambda: sum(attempt["redelivery"] for attempt in mock.deliveries) >= 2)
        assert value("create_issue", title="New", body="Hi")["body"] == "Hi\n\n<!-- gatepost:k -->"
        assert plugin.reconcile("create_issue", {"repo": REPO, "title": "New"}, "k") == "succeeded"
        assert value("get_issue", number=1)["title"] == "Crash at start"
        assert [issue["number"] for issue in value("list_issues")["items"]] == [3, 1]
        assert [issue["number"] for issue in value("list_issues", labels=["bug"])["items"]] == [1]
        assert value("search_issues", query="is:pr crash")["total"] == 1
        first = value("list_issues", state="all", limit=2)
        assert value("list_issues", state="all", cursor=first["next_cursor"])["items"][0]["number"] == 1
        assert value("list_pull_requests")["items"] == [value("get_pull_request", number=2)]
        posted = [value("comment", number=2, body=body) for body in "ab"]
        page = value("list_comments", number=2, limit=1)
        rest = value("list_comments", number=2, cursor=page["next_cursor"])
        assert (page["items"] + rest["items"], rest["next_cursor"]) == (posted, None)
        assert text(plugin.call("read_diff", {"repo": REPO, "number": 2})) == "--- a\n+++ b\n"
        mock.files["a b/#?.md"] = "\ufeffhé".encode()
        assert text(plugin.call("read_file", {"repo": REPO, "path": "a b/#?.md", "ref": "main"})) == "hé"

    source = installed(OCTOKIT / "openapi/generated/api.github.com.json").read_bytes()
    description = json.loads(source, object_hook=as_json_schema)
    components, validators, seen = description["components"], {}, set()

    def resolve(node):
        return components[node["$ref"].split("/")[2]][node["$ref"].split("/")[3]] if "$ref" in node else node

    def check(part, instance):
        schema = resolve(part)["content"]["application/json"]["schema"]
        if id(schema) not in validators:
            whole = {"allOf": [schema], "components": {"schemas": reachable(schema, {})}}
            validators[id(schema)] = jsonschema_rs.Draft4Validator(whole, offline=True)
        validators[id(schema)].validate(instance)

    def reachable(schema, found):
        for name in re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(schema)):
            if name not in found:
                found[name] = components["schemas"][name]
                reachable(found[name], found)
        return found

    for request in mock.requests:
        function = mock.match(request)[0]
        seen.add(function)
        operation = description["paths"][function.route[2]][request.method.lower()]
        assert set(request.query) <= {resolve(parameter)["name"] for parameter in operation.get("parameters", [])}
        if request.body is not None:
            check(operation["requestBody"], request.body)
        response = operation["responses"][str(request.reply.status)]
        if not isinstance(request.reply.body, bytes):
            check(response, request.reply.body)
    assert seen == {function for function in vars(GitHubMock).values() if hasattr(function, "route")}


def test_every_published_webhook_example(plugin):
    families = json.loads(installed(OCTOKIT / "webhooks-examples/api.github.com/index.json").read_bytes())
    examples = [(family["name"], payload) for family in families for payload in family["examples"]]
    assert len(examples) > 300
    for name, payload in examples:
        event = msgspec.convert(deliver(plugin, name, payload), WebhookReading).event
        if name == "ping":
            assert event is None
            continue
        assert (event.id, event.type) == ("guid-1", f"{name}.{payload['action']}" if "action" in payload else name)
        assert not event.payload["truncated"], name
        if topic := payload.get("issue") or payload.get("pull_request"):
            assert event.conversation == f"{payload['repository']['full_name']}#{topic['number']}"
        if "comment" in payload:
            assert event.payload["comment"]["body"] == payload["comment"]["body"]
            assert event.payload["sender"] == {"login": payload["sender"]["login"]}


@pytest.mark.parametrize("bulk", [["x" * 100_000] * 30, [[]] * 200_000, {"k" * 500_000: 1}], ids=type)
def test_a_huge_delivery_gives_a_bounded_event(plugin, bulk):
    event = deliver(plugin, "issue_comment", {"bulk": bulk, "comment": {"body": "kept"}, "issue": 7})["event"]
    assert len(json.dumps(event)) < 300_000 and event["payload"]["truncated"]
    assert event["payload"]["comment"] == {"body": "kept"}


def test_only_the_plugins_own_writes_are_not_work(mock, plugin):
    marked = "Done.\n\n<!-- gatepost:k1 -->"
    for body, sender, is_work in [
        (marked, mock.login, False),
        (marked, "visitor", True),
        ("typed by the token's owner", mock.login, True),
        (f"> {marked}\n\nThanks", mock.login, True),
    ]:
        payload = {"action": "created", "comment": {"body": body}, "sender": {"login": sender}}
        assert ("event" in deliver(plugin, "issue_comment", payload)) == is_work


def test_a_lost_answer_is_unknown_and_reconciles_across_pages(mock, plugin):
    arguments = {"repo": REPO, "number": mock.add_issue("Busy")["number"], "body": "once"}
    for _ in range(120):
        mock.add_comment(arguments["number"], "copied\n\n<!-- gatepost:never -->")
    mock.lose_answer("/comments")
    assert state(plugin.call("comment", arguments, "lost")) == "unknown"
    assert plugin.reconcile("comment", arguments, "lost") == "succeeded"
    assert plugin.reconcile("comment", arguments, "never") == "unknown"
    assert mock.issues[arguments["number"]]["comments"] == 121


@pytest.mark.parametrize(
    ("reply", "expected", "words"),
    [
        (Reply(422, {"message": "Validation Failed", "errors": [{"field": "title"}]}), "completed", "title"),
        (Reply(403, {"message": "Resource not accessible"}), "completed", "not accessible"),
        (Reply(502, b"<html>"), "unknown", "502"),
        (Reply(201, b"{"), "unknown", "cannot be understood"),
        (Reply(307, None, {"Location": "http://127.0.0.1:1/issues"}), "completed", "another host"),
        (Reply(301, None, {"Location": "/repos/Octo/App/issues"}), "succeeded", "Fault"),
        (Reply(403, {"message": "secondary rate limit"}, {"Retry-After": 0}), "succeeded", "Fault"),
    ],
)
def test_what_an_answer_to_a_write_means(mock, plugin, reply, expected, words):
    before = len(mock.issues)
    mock.answer_next(reply, "/issues")
    result = plugin.call("create_issue", {"repo": REPO, "title": "Fault"})
    assert state(result) == expected and words in text(result)
    assert len(mock.issues) - before == (expected == "succeeded")


def test_a_long_rate_limit_holds_back_only_its_own_requests(mock, plugin):
    spent = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3000}
    mock.answer_next(Reply(403, {"message": "API rate limit exceeded"}, spent), "/search/issues")
    before = len(mock.requests)
    for _ in range(2):
        result = plugin.call("search_issues", {"query": "x"})
        assert state(result) == "not_started" and "rate limit" in text(result)
    plugin.value("list_issues", {"repo": REPO})
    assert len(mock.requests) == before + 2


def test_arguments_cannot_steer_a_request_and_long_files_are_announced(mock, plugin):
    before = len(mock.requests)
    for repo in "octo/..", "octo/app/issues?":
        assert state(plugin.call("read_file", {"repo": repo, "path": "a"})) == "not_started"
    for tool, arguments in [
        ("read_file", {"repo": "octo/app\n", "path": "a"}),
        ("read_file", {"repo": REPO, "path": "../../../user"}),
        ("search_issues", {"query": "repo:octo/app", "cursor": "q=repo:octo/secret"}),
        ("list_issues", {"repo": REPO, "labels": ["public"], "cursor": "labels=&page=1"}),
    ]:
        result = plugin.call(tool, arguments)
        assert result["isError"] and state(result) != "not_started"  # Trying again cannot help.
    assert len(mock.requests) == before
    mock.files["long"] = b"x" * 200_000 + b"end"
    assert "offset=200000" in plugin.call("read_file", {"repo": REPO, "path": "long"})["content"][1]["text"]
    assert text(plugin.call("read_file", {"repo": REPO, "path": "long", "offset": 200_000})) == "end"


def test_a_failure_to_connect_is_not_started(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with start(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path) as plugin:
            assert state(plugin.call("create_issue", {"repo": REPO, "title": "x"})) == "not_started"


def test_plain_http_is_for_loopback_alone(tmp_path):
    with start("http://github.test", tmp_path) as plugin:
        assert plugin.process.wait(PATIENCE) == 1
        until(lambda: "api_url" in plugin.log)


def test_a_hook_is_registered_once_and_what_failed_is_redelivered_after_a_restart(tmp_path):
    with GitHubMock() as mock, Endpoint() as endpoint:
        with start(mock.url, tmp_path) as plugin:
            assert "Not Found" in register(plugin, endpoint.url, repo="octo/other")["error"]["message"]
            for url in (f"{endpoint.url}/hook", f"{endpoint.url}/hook?moved", f"{endpoint.url}/hook?moved"):
                assert register(plugin, url)["result"] == {}
        assert [hook["config"]["url"] for hook in mock.hooks.values()] == [f"{endpoint.url}/hook?moved"]
        mock.add_issue("Arrives")
        for guid, status in [("old", 503), ("first", 503), ("mended", 503), ("second", 503), ("first", 503)]:
            endpoint.status = status
            mock.deliver("issues", {}, guid)
        next(attempt for attempt in mock.deliveries if attempt["guid"] == "old")["delivered_at"] = (
            "2020-01-01T00:00:00Z"
        )
        for guid, status in [("refused", 404), ("throttled", 429)]:
            endpoint.status = status
            mock.deliver("issues", {}, guid)
            mock.deliveries[-1]["redelivery"] = True
        endpoint.status = 404
        mock.deliver("issues", {}, "proxied")
        endpoint.status = 200
        for guid in ["mended", *map(str, range(100))]:
            mock.deliver("issues", {}, guid)
        before = len(mock.deliveries)
        with start(mock.url, tmp_path) as plugin:
            plugin.notify(ONLINE)
            until(lambda: mock.undelivered() == {"old", "refused"})
        assert [attempt["guid"] for attempt in mock.deliveries[before:]] == ["first", "second", "throttled", "proxied"]
