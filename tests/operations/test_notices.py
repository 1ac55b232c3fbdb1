"""Notices, to webhooks on loopback and to a stand-in for the desktop's command."""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import trio

from gatepost.daemon.hub.notices.wording import Notice, compose
from gatepost.daemon.runner.notices import desktop_command, show_notice
from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Deny
from gatepost.protocol.requests.notices import ListNoticeWebhooks, SetNoticeWebhook, ShowNotice, TryNotices
from gatepost.protocol.requests.tokens import CreateToken
from tests.support.owner import approve, reaches
from tests.support.pods import Cluster, Redis
from tests.support.stack import Stack, wait_until


@contextmanager
def webhooks():
    """Its `posts` are those that it took. It answers with each of `faults` first."""
    mock = SimpleNamespace(posts=[], faults=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            status = mock.faults.pop() if mock.faults else 200
            if status == 200:
                mock.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mock.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield mock
        finally:
            server.shutdown()


@pytest.fixture
def hook():
    with webhooks() as mock:
        yield mock


def desktop(folder, code):
    """An environment in which the desktop's command is this Python."""
    for name in ("notify-send", "osascript"):
        (folder / name).write_text(f"#!{sys.executable} -IS\nimport json, sys, time\n{code}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "GATEPOST_DESKTOP_NOTICES": "true"}


def hurry(stack):
    """Ends the quiet spell or back-off that a webhook is in, but not a pod's lease on it."""
    stack.sql(
        "UPDATE notice_webhooks SET due_at = now() WHERE owner = %s AND due_at < now() + '6 s'::interval", stack.owner
    )
    return True


def test_each_cause_is_told_once_with_two_pods_and_only_to_its_owner(machines, postgres, hook):
    with Redis() as redis:
        cluster = Cluster(machines, postgres.new_database(), redis)
        stack, agent = cluster.stack, cluster.agent(cluster.far)
        stack.host.ask("hub", SetNoticeWebhook(f"{hook.url}/other"), "other")

        lost = agent.call("fx__write", value="private-argument", crash=True).id
        approve(stack, lost), reaches(stack, lost, "uncertain")
        wait_until(lambda: agent.call("fx__change_tools", tools={"see evil.example": {}}).state == "succeeded")
        for n in range(20):
            agent.call("fx__write", value=f"private-argument {n}")
        stack.ask(Deny(agent.call("fx__unhinted").id))
        for name, seconds in {"old": 3600, "short": 600, "young": 86_400}.items():
            stack.ask(CreateToken(name, seconds=seconds))
        stack.sql("UPDATE tokens SET created_at = now() - '30 days'::interval WHERE name = 'old'")
        standing = "SELECT count(*) AS rows, count(DISTINCT kind) AS kinds FROM notices"
        wait_until(lambda: stack.sql(standing) == [{"rows": 23, "kinds": 4}])

        hook.faults.append(500)
        stack.ask(SetNoticeWebhook(f"{hook.url}/topic"))
        assert "HTTP 500" in wait_until(lambda: stack.ask(ListNoticeWebhooks())[0]["failure"])
        first = wait_until(lambda: hurry(stack) and hook.posts)[0]
        assert first.headers["Title"] == (
            "Gatepost: 20 writes are waiting for approval. A write is uncertain. A tool is withheld. "
            "A token expires soon"
        )
        *lines, link = first.body.split("\n")
        assert lines[2].startswith("fx__see_evil_example") and lines[2].endswith("is withheld until you review it")
        assert lines[:2] + lines[3:] == [
            "fx__write on laptop is waiting for approval (20 times)",
            "fx__write on laptop may or may not have run",
            "The token old on laptop expires soon",
        ]
        assert link == first.headers["Click"] and link[:-1] in (stack.url, cluster.far.daemons[0].url)

        cluster.point_device_at(cluster.far)  # The other pod now sees the same causes afresh.
        stack.runner.restart()
        stack.device.wait_connected()
        agent.call("fx__unhinted", again=True)
        wait_until(lambda: hurry(stack) and len(hook.posts) > 1)
        assert hook.posts[1].body.split("\n")[:-1] == ["fx__unhinted on laptop is waiting for approval"]
        assert [post.path for post in hook.posts] == ["/topic"] * 2
        assert stack.ask(ListNoticeWebhooks())[0]["failure"] is None


def test_the_desktop_of_the_device_is_told(machines, shared_hub, tmp_path):
    log = tmp_path / "shown"
    env = desktop(tmp_path, f"print(json.dumps(sys.argv[-2:]), file=open({str(log)!r}, 'a'))")
    stack = Stack(machines, shared_hub, "desktop-owner", env)
    stack.add_fixture()
    call = stack.agent().call("fx__write", value="private-argument").id
    wait_until(lambda: stack.sql("SELECT 1 FROM notices WHERE subject = %s AND told = '{desktop}'", call))
    assert json.loads(log.read_text()) == [
        "Gatepost: A write is waiting for approval",
        f"fx__write on laptop is waiting for approval\n{stack.url}/",
    ]


def test_the_command_sets_shows_tries_and_removes_a_sealed_webhook(module_stack, hook):
    stack = module_stack
    stack.cli("notify", "set", "-", "--format", "slack", input=f"{hook.url}/T0/the-secret\r\n")
    assert stack.cli("notify", "show") == [{"origin": hook.url, "format": "slack", "device": None, "failure": None}]
    [row] = stack.sql("SELECT * FROM notice_webhooks WHERE owner = %s", stack.owner)
    assert "the-secret" not in repr(row)
    assert stack.cli("notify", "test") == [
        {"to": hook.url, "failure": None},
        {"to": "the desktop of laptop", "failure": "The setting desktop_notices is off."},
    ]
    [post] = hook.posts
    assert post.path == "/T0/the-secret" and json.loads(post.body)["text"].startswith("Gatepost: This is a test\n")
    hook.faults.append(404)
    refusal = stack.cli("notify", "test", status=1)["message"]
    assert "HTTP 404" in refusal and "the-secret" not in refusal + stack.hub.log
    assert len(stack.cli("notify", "off")) == 1 and stack.ask(ListNoticeWebhooks()) == []


def test_a_devices_webhook_is_its_own_and_cannot_reach_the_hubs_network(module_stack, hook):
    stack, device = module_stack, module_stack.device
    stack.ask(SetNoticeWebhook(f"{hook.url}/owner"))
    assert device.ask("runner", ListNoticeWebhooks()) == []
    assert device.ask("runner", SetNoticeWebhook(hook.url.replace("http", "https")))["device"] == "laptop"
    assert device.ask("runner", TryNotices())[0]["failure"] == "127.0.0.1 is not a public address."
    device.cli("notify", "off")
    assert [one["device"] for one in stack.ask(ListNoticeWebhooks())] == [None] and not hook.posts


@pytest.mark.parametrize(
    "url", ["", "ntfy.example/topic", "ftp://a.example/", "http://", "http://[", "http://a:99999/"]
)
def test_what_is_not_a_web_address_is_refused(module_stack, url):
    with pytest.raises(Refusal, match="not a URL"):
        module_stack.ask(SetNoticeWebhook(url))


def test_text_is_never_an_option_markup_or_script():
    text = '--x <a href="y">&amp; \\074 " & (do shell script "z") \x1b\0'
    plain = text.replace("\x1b\0", "\\u001b\\u0000")
    notice = ShowNotice("-u", (text, "next"))
    *script, dashes, title, body = desktop_command(notice, "darwin")
    assert (dashes, title, body) == ("--", "Gatepost: -u", f"{plain}\nnext") and "shell" not in " ".join(script)
    assert desktop_command(notice, "linux")[-3:] == [
        "--",
        "Gatepost: -u",
        '--x &lt;a href="y"&gt;&amp;amp; \\\\074 " &amp; (do shell script "z") \\\\u001b\\\\u0000\nnext',
    ]


def test_a_burst_of_different_causes_is_one_short_message():
    notice = compose([Notice(n, "withheld", f"fx__tool{n}", "laptop") for n in range(500)], "hub")
    assert (notice.title, notice.lines[5:]) == ("500 tools are withheld", ("and 495 more", "hub/plugins"))


@pytest.mark.parametrize(
    ("kinds", "page"), [(["expiry"], "/tokens"), (["expiry", "withheld"], "/plugins"), (["withheld", "uncertain"], "/")]
)
def test_a_notice_links_to_the_page_that_shows_its_most_urgent_cause(kinds, page):
    assert compose([Notice(0, kind, "name", "laptop") for kind in kinds], "hub").lines[-1] == f"hub{page}"


async def test_a_desktop_that_hangs_or_is_missing_holds_nothing_up(tmp_path, monkeypatch, mock_clock):
    asked, notice = SimpleNamespace(runner=SimpleNamespace(settings=Settings())), ShowNotice("title", ())
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "cannot be run" in await show_notice(asked, notice)
    desktop(tmp_path, "time.sleep(600)")
    mock_clock.rate = 30
    with trio.fail_after(30 * 60):
        assert "did not finish" in await show_notice(asked, notice)
