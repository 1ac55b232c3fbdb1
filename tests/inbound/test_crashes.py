"""`kill -9` of the provider, the runner and the hub, with events held at each step of the inbound path."""

import itertools
import os
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from gatepost.protocol.requests.events import CreateWebhook
from gatepost.protocol.requests.status import Status
from tests.inbound.steps import add_feishu, add_github, follow, routed_agent
from tests.support.github_mock import REPO
from tests.support.relay import Relay
from tests.support.stack import is_gone, wait_until

VICTIMS = "provider", "runner", "hub"


def provider_of(stack):
    return wait_until(lambda: stack.device.ask("runner", Status())["plugins"][0]["pid"])


def kill(stack, victim, provider):
    if victim == "provider":
        os.kill(provider, signal.SIGKILL)
        wait_until(lambda: is_gone(provider))
    else:
        getattr(stack, victim).kill()


def revive(stack, victim):
    if victim != "provider":
        getattr(stack, victim).start()
    stack.device.wait_connected()


class Path:
    """Each step is a block. On entry, new events are proved to have come that far, and cannot get further."""

    def __init__(self, stack, feishu, relay):
        self.stack, self.feishu, self.relay = stack, feishu, relay
        self.said = []

    def say(self, count=60):  # The plugin reads no more than 64 ahead.
        self.said += [self.feishu.say("Hello", ("oc_team", "oc_other")[n % 2]) for n in range(count)]

    def recorded(self):
        return self.stack.sql("SELECT count(*) FROM events")[0]["count"]

    def acknowledged(self):
        wait_until(lambda: self.feishu.connections and not self.feishu.unacknowledged)

    def drain(self):
        self.acknowledged()
        wait_until(lambda: self.recorded() == len(self.said))

    @contextmanager
    def read_by_the_provider(self):
        self.stack.runner.process.send_signal(signal.SIGSTOP)
        self.say()
        self.feishu.wait_read()
        assert len(self.feishu.unacknowledged) == 60
        yield
        self.stack.runner.process.send_signal(signal.SIGCONT)

    @contextmanager
    def journalled_with_the_source_unaware(self):
        self.feishu.loses_acks, acks = True, len(self.feishu.acks)
        with self._link_frozen(to_hub=True):
            self.say()
            wait_until(lambda: len(self.feishu.acks) >= acks + 60)
            yield
        self.feishu.loses_acks = False
        self.feishu.redeliver()

    @contextmanager
    def acknowledged_and_only_in_the_journal(self):
        with self._link_frozen(to_hub=True):
            self.say()
            self.acknowledged()
            assert self.recorded() == len(self.said) - 60
            yield

    @contextmanager
    def inside_the_hubs_transaction(self):
        with psycopg.connect(self.stack.host.env["GATEPOST_DATABASE"]) as blocker:
            blocker.execute("LOCK outbox")  # Its row is the last, after the event and its work.
            self.say()
            self.acknowledged()
            wait_until(
                lambda: self.stack.sql("SELECT FROM pg_locks WHERE relation = 'outbox'::regclass AND NOT granted")
            )
            yield

    @contextmanager
    def committed_and_not_yet_confirmed(self):
        with self._link_frozen(to_hub=False):
            self.say()
            self.acknowledged()
            wait_until(lambda: self.recorded() > len(self.said) - 60)
            yield

    @contextmanager
    def _link_frozen(self, to_hub):
        self.relay.freeze(to_hub, to_device=True)
        yield
        self.relay.cut()


def test_promise_6_a_thousand_acknowledged_events_are_each_recorded_once_whatever_is_killed(make_stack, feishu):
    stack = make_stack()
    with Relay(stack.url).carry(stack.device) as relay:
        add_feishu(stack.device, feishu)
        worker, path = routed_agent(stack, "chat"), Path(stack, feishu, relay)
        steps = (
            path.read_by_the_provider,
            path.journalled_with_the_source_unaware,
            path.acknowledged_and_only_in_the_journal,
            path.inside_the_hubs_transaction,
            path.committed_and_not_yet_confirmed,
        )
        for step, victim in itertools.product(steps, VICTIMS):
            path.drain()
            provider = provider_of(stack)
            with step():
                kill(stack, victim, provider)
            revive(stack, victim)
        path.say(100)  # They come after any repeat that was still on its way.
        path.drain()

    events, once = follow(worker, path.said[-1]), Counter(set(path.said))
    assert len(once) == 1000 and Counter(event["id"] for event in events) == once
    assert len(stack.cli("events")) == 1000
    sessions = [worker.http("GET", f"/v1/sessions/{session}").body for session in {e["session"] for e in events}]
    assert [session["status"] for session in sessions] == ["pending", "pending"]
    assert Counter(m["content"]["id"] for session in sessions for m in session["messages"]) == once


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_delivery_cut_short_is_not_acknowledged_and_its_redelivery_is_recorded_once(make_stack, github, victim):
    stack = make_stack()
    add_github(stack.device, github)
    stack.ask(CreateWebhook("gh", repo=REPO))
    worker, number = routed_agent(stack, "gh"), github.add_issue("Question")["number"]
    reading, resume, handle = threading.Event(), threading.Event(), github.handle

    def hold(http):
        """The plugin asks who it is while it reads a delivery that has a marker."""
        if http.path == "/user" and not reading.is_set():
            reading.set()
            resume.wait(60)
        else:
            handle(http)

    github.handle, provider = hold, provider_of(stack)
    with ThreadPoolExecutor(1) as pool:
        delivery = pool.submit(github.add_comment, number, "Quoted <!-- gatepost:key -->")
        assert reading.wait(60)
        kill(stack, victim, provider)
        delivery.result()
        resume.set()
    cut = next(attempt for attempt in github.deliveries if attempt["event"] == "issue_comment")
    assert cut["status_code"] == (0 if victim == "hub" else 503)

    revive(stack, victim)
    wait_until(lambda: not github.undelivered())
    assert github.deliver("issues", {}, "last") == [200]
    assert [event["id"] for event in follow(worker, "last")[1:]] == [cut["guid"], "last"]
