"""GitHub's deliveries, through a real hub, runner and plugin."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.devices import ListDevices, RevokeDevice
from gatepost.protocol.requests.events import CreateWebhook, ListWebhooks, RemoveWebhook
from gatepost.protocol.requests.plugins import RemovePlugin
from tests.inbound.steps import add_emitter, add_github, follow, issue, post, recorded, routed_agent, signature
from tests.support.github_mock import REPO, GitHubMock
from tests.support.outside import NODE_MODULES, installed
from tests.support.owner import approve, reaches
from tests.support.stack import wait_until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def webhook(stack, github):
    add_github(stack.device, github)
    return stack.ask(CreateWebhook("gh"))


@pytest.fixture(scope="module")
def site(module_stack):
    """For the tests that leave the device as it was."""
    with GitHubMock() as github:
        add_github(module_stack.device, github)
        yield module_stack.ask(CreateWebhook("gh"))


@pytest.fixture
def worker(module_stack, site, request):
    """It sees only the events of its own test."""
    return routed_agent(module_stack, "gh", request.node.name[:60])


def stored(stack):
    """Every row of the hub's database, as text with each byte string decoded."""
    tables = stack.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return repr([stack.sql(f"SELECT * FROM {table['tablename']}") for table in tables])


def test_every_octokit_example_goes_through(site, worker):
    index = json.loads(installed(NODE_MODULES / "@octokit/webhooks-examples/api.github.com/index.json").read_bytes())
    examples = [(kind["name"], example) for kind in index for example in kind["examples"]]
    assert len(examples) >= 329
    expected = {}
    for number, (event, payload) in enumerate(examples):
        body, headers = (urlencode({"payload": json.dumps(payload)}).encode(), FORM) if number % 2 else (payload, None)
        assert post(site, body, event, f"d{number}", headers).status == 200, event
        if event != "ping":  # A few examples repeat an earlier one, which is what a replay looks like.
            kind = f"{event}.{payload['action']}" if "action" in payload else event
            expected.setdefault(json.dumps(payload), (f"d{number}", kind))
    wanted = list(expected.values())
    assert [(event["id"], event["type"]) for event in follow(worker, wanted[-1][0])] == wanted


def test_a_delivery_is_verified_on_its_raw_bytes(site, worker):
    odd = b' {\r\n\t"action" :"open\\u0065d","issue":{ "number":7,'
    odd += b'"title":"\\ud83d\\ude00 \xc3\xa9\\/\\u0000", "x":1.0E2}}\n\n'
    tidy = json.dumps(json.loads(odd)).encode()
    assert post(site, odd, headers={"X-Hub-Signature-256": signature(site, tidy)}).status == 401
    assert post(site, odd, delivery="odd").status == 200
    (event,) = follow(worker, "odd")
    assert (event["type"], event["payload"]["issue"]["title"]) == ("issues.opened", "😀 é/\0")


def test_a_delivery_that_comes_again_is_one_event(module_stack, site, worker):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: post(site, issue(1), delivery="same").status, range(8))) == {200}
    module_stack.runner.restart()
    module_stack.device.wait_connected()
    assert post(site, issue(1), delivery="same").status == 200
    assert post(site, issue(1), "issue_comment", "replayed").status == 200
    assert post(site, issue(2), delivery="last").status == 200
    assert [event["id"] for event in follow(worker, "last")] == ["same", "last"]


def test_a_bad_delivery_is_refused_by_name_and_leaves_nothing(module_stack, site, worker):
    cases = [
        (401, "Signature", issue(1), {"X-Hub-Signature-256": ""}),
        (401, "Signature", issue(1), {"X-Hub-Signature-256": "sha256=é"}),
        (400, "X-GitHub-Event", issue(1), {"X-GitHub-Event": ""}),
        (400, "X-GitHub-Event", issue(1), {"X-GitHub-Event": "issues.opened"}),
        (400, "X-GitHub-Delivery", issue(1), {"X-GitHub-Delivery": "x" * 129}),
        (400, "Content-Type", issue(1), {"Content-Type": "text/plain"}),
        (400, "malformed", b"", {}),
        (400, "malformed", b'{"a": "\xff"}', {}),
        (400, "duplicate", b'{"a": 1, "a": 2}', {}),
        (400, "object", b"[]", {}),
        (413, "max_json_depth", b'{"a":' * 200 + b"1" + b"}" * 200, {}),
        (400, "payload", b"other=1", FORM),
        (400, "payload", b"payload=%7B%7D&payload=%7B%7D", FORM),
        (400, "malformed", b"payload=%22%ff%22", FORM),
        (413, "max_webhook_bytes", b"", {"Content-Length": str(26 * 2**20)}),
    ]
    for status, cause, body, headers in cases:
        answer = post(site, body, headers=headers)
        assert answer.status == status and cause in answer.body["message"], (headers, answer)
    for wrong in "0" * 32, "%00":
        assert post({**site, "url": f"{site['url'][:-32]}{wrong}"}, issue(1)).status in (400, 404)

    raw_only = issue(1, comments_url="https://api.github.com/repos/raw-body-canary")
    assert (
        post(site, raw_only, delivery="good", headers={"Content-Type": "Application/JSON; charset=utf-8"}).status == 200
    )
    assert [event["id"] for event in follow(worker, "good")] == ["good"]
    kept = stored(module_stack) + module_stack.hub.log
    assert "octo/app" in kept
    assert not [secret for secret in ("raw-body-canary", GitHubMock.token, site["secret"]) if secret in kept]


def test_a_delivery_of_25_mb_goes_through(site, worker):
    assert post(site, issue(1, body="x" * 25_000_000), delivery="large").status == 200
    assert [event["id"] for event in follow(worker, "large")] == ["large"]


def test_a_long_form_keeps_every_escape(site, worker):
    text = "中 +%&=😀é" * 7000
    form = urlencode({"before": "1", "payload": json.dumps(issue(1, body=text), ensure_ascii=False), "after": "2"})
    assert post(site, form.encode(), delivery="form", headers=FORM).status == 200
    assert follow(worker, "form")[0]["payload"]["issue"]["body"] == text


def test_only_signed_deliveries_count_towards_an_endpoints_rate(make_stack):
    stack = make_stack(env={"GATEPOST_MAX_WEBHOOKS_A_MINUTE": "2"})
    add_emitter(stack.device)
    first, second = stack.ask(CreateWebhook("kit")), stack.ask(CreateWebhook("kit"))
    assert [post({**first, "secret": "other"}, issue(n)).status for n in range(3)] == [401] * 3
    assert [post(first, issue(n)).status for n in range(3)] == [200, 200, 429]
    assert post(second, issue(3)).status == 200


def test_an_upgrade_rebinds_an_endpoint_and_a_revocation_ends_it(stack, github, webhook):
    stack.device.cli("plugin", "set", "gh", "--timeout", "90s")
    (rebound,) = stack.cli("webhook", "list")
    assert rebound["url"] == webhook["url"] and "secret" not in rebound
    assert rebound["binding"]["connection_revision"] > webhook["binding"]["connection_revision"]
    assert rebound["binding"]["authority_digest"] != webhook["binding"]["authority_digest"]
    assert post(webhook, issue(1)).status == 200

    removed = stack.ask(CreateWebhook("gh"))
    stack.ask(RemoveWebhook(removed["id"]))
    assert post(removed, issue(2)).status == 404

    stack.device.ask("runner", RemovePlugin("gh"))
    add_github(stack.device, github)
    assert post(webhook, issue(3)).status == 404
    last = stack.ask(CreateWebhook("gh"))
    stack.ask(RevokeDevice("laptop"))
    assert post(last, issue(4)).status == 404
    assert {found["ended"] for found in stack.ask(ListWebhooks())} == {"its device was revoked"}


def test_a_device_that_is_fenced_slow_or_unable_to_persist_gives_503_and_keeps_nothing(stack, webhook):
    device = "(SELECT id FROM devices WHERE owner = %s)"

    def report_revision(step):
        stack.sql(
            f"""WITH moved AS (UPDATE devices SET serial = serial + 1 WHERE id = {device})
            UPDATE connections SET report = convert_to(jsonb_set(
                convert_from(report, 'UTF8')::jsonb, '{{connection_revision}}', %s::text::jsonb)::text, 'UTF8')
            WHERE device = {device}""",
            *(stack.owner, webhook["binding"]["connection_revision"] + step, stack.owner),
        )

    def refusal(number):
        answer = post(webhook, issue(number))
        return answer.status, answer.body["code"]

    assert post(webhook, issue(0), delivery="before").status == 200
    report_revision(1)
    assert refusal(1) == (503, "fenced")
    report_revision(0)

    stack.runner.process.send_signal(signal.SIGSTOP)
    assert refusal(2) == (503, "expired")
    stack.runner.process.send_signal(signal.SIGCONT)
    assert post(webhook, issue(3), delivery="after").status == 200
    recorded(stack, 2)

    (journal := stack.device.home.device / "journal").rename(moved := journal.with_name("moved"))
    assert refusal(4) == (503, "journal_unavailable")
    moved.rename(journal)
    stack.runner.restart()
    stack.device.wait_connected()
    assert post(webhook, issue(5), delivery="last").status == 200
    assert [event["id"] for event in recorded(stack, 3)] == ["before", "after", "last"]


def test_what_failed_while_the_device_was_offline_is_redelivered(stack, github):
    flags = "--builtin", "github", "--set", f"api_url={github.url}", "--secret", "token", "--yes"
    stack.device.cli("plugin", "add", "gh", *flags, input=github.token + "\n")
    worker = routed_agent(stack, "gh")
    with pytest.raises(Refusal, match="404") as refused:
        stack.ask(CreateWebhook("gh", repo="octo/absent"))
    assert "token may write the webhooks of octo/absent" in refused.value.remedy
    stack.ask(CreateWebhook("gh", repo=REPO))
    made = stack.device.cli("webhook", "create", "gh", "--repo", REPO)
    assert [found["url"] for found in stack.ask(ListWebhooks())] == [made["url"]]
    assert [(hook["config"]["url"], hook["config"]["secret"]) for hook in github.hooks.values()] == [
        (made["url"], made["secret"])
    ]

    number = github.add_issue("Online")["number"]
    recorded(stack, 1)
    stack.runner.stop()
    wait_until(lambda: not stack.ask(ListDevices())[0]["online"])
    github.add_comment(number, "Offline")
    *_, online, offline = github.deliveries
    assert (online["status_code"], offline["status_code"]) == (200, 503)
    assert len(recorded(stack)) == 1

    stack.runner.start()
    opened, commented = follow(worker, offline["guid"])
    assert commented["payload"]["comment"]["body"] == "Offline" and commented["session"] == opened["session"]
    wait_until(lambda: offline["guid"] not in github.undelivered())


def test_a_write_whose_answer_is_lost_is_reconciled_with_one_effect_and_no_echo(stack, github):
    add_github(stack.device, github)
    stack.ask(CreateWebhook("gh", repo=REPO))
    worker, number = routed_agent(stack, "gh"), github.add_issue("Question")["number"]
    github.lose_answer("/comments")
    call = worker.call("gh__comment", repo=REPO, number=number, body="Answer").id
    approve(stack, call)

    timeline = [fact["state"] for fact in reaches(stack, call, "reconciled_succeeded")["timeline"]]
    assert timeline == ["in_flight", "uncertain", "reconciled_succeeded"]
    assert [comment["body"].split("\n")[0] for comment in github.comments] == ["Answer"]

    github.add_comment(number, "Thanks")
    assert [attempt["status_code"] for attempt in github.deliveries] == [200] * 4
    events = follow(worker, github.deliveries[-1]["guid"])
    assert [event["payload"].get("comment", {}).get("body") for event in events] == [None, "Thanks"]
