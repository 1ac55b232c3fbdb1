"""Webhooks, through the GitHub plugin."""

import itertools
import json
import time
from functools import partial

from gatepost.protocol.requests.events import CreateWebhook
from tests.inbound.steps import add_github, issue, post, routed_agent
from tests.support.github_mock import GitHubMock

from .callers import prose
from .rig import KIB, MIB, Line, expect, measure, size_name


def webhooks(rig):
    """From a signed delivery until an agent has read its event at `/v1/events`. Each is a new conversation.

    The plugin shortens long text, so only the way to the device carries the whole delivery.
    """
    stack = rig.stack()
    add_github(stack.device, rig.enter(GitHubMock()))
    webhook, agent = stack.ask(CreateWebhook("gh")), routed_agent(stack, "gh")
    numbers, cursor = itertools.count(1), 0

    def deliver(text):
        nonlocal cursor
        body = json.dumps(issue(number := next(numbers), body=text)).encode()
        began = time.perf_counter()
        expect(post(webhook, body, delivery=f"d{number}").status, 200)
        page = agent.http("GET", f"/v1/events?after={cursor}&wait=45").body
        seconds, cursor = time.perf_counter() - began, page["cursor"]
        [event] = page["events"]
        expect((event["id"], event["payload"]["issue"]["body"][:KIB]), (f"d{number}", text[:KIB]))
        return seconds

    for size in 10 * KIB, 10 * MIB:
        yield Line("Webhook to agent", size_name(size), measure(partial(deliver, prose(size)), stack))
