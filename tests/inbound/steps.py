"""What the tests of inbound events do again and again."""

import hashlib
import hmac
import json
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from gatepost.protocol.requests.events import AddRoute, ListEvents
from gatepost.protocol.requests.plugins import AddPlugin, FromBuiltin, FromCommand, Options, Shell
from tests.support.agent import Agent
from tests.support.stack import wait_until

EMITTER = Path(__file__).with_name("emitter.py")


def _add(device, name, source, **options):
    shell = Shell(str(device.folder), device.env["PATH"])
    return device.ask("runner", AddPlugin(name, source, shell, Options(**options)))


def add_github(device, github, name="gh"):
    _add(device, name, FromBuiltin("github"), settings={"api_url": (github.url,)}, secrets={"token": github.token})


def add_feishu(device, feishu):
    settings = {"api_url": (feishu.url,), "app_id": (feishu.app_id,)}
    _add(device, "chat", FromBuiltin("feishu"), settings=settings, secrets={"app_secret": feishu.app_secret})


def add_emitter(device, name="kit"):
    _add(device, name, FromCommand((sys.executable, str(EMITTER))), read=(str(EMITTER),))


def routed_agent(stack, plugin, name="worker", glob="*"):
    agent = stack.agent(name)
    stack.ask(AddRoute(plugin, name, glob))
    return agent


def recorded(stack, count=0):
    """The owner's events, oldest first, once there are at least this many."""
    return wait_until(lambda: len(found := stack.ask(ListEvents(limit=1000))) >= count and [found[::-1]])[0]


def follow(agent, until, after=0):
    """Reads the agent's events by cursor, up to the one with this id."""
    seen = []
    while not any(event["id"] == until for event in seen):
        page = agent.http("GET", f"/v1/events?after={after}&wait=45").body
        assert page["events"], f"Nothing came after {len(seen)} events"
        seen, after = seen + page["events"], page["cursor"]
    return seen


def signature(webhook, data):
    return "sha256=" + hmac.new(webhook["secret"].encode(), data, hashlib.sha256).hexdigest()


def post(webhook, body, event="issues", delivery=None, headers=None):
    """A delivery, signed as GitHub signs it."""
    data, url = body if isinstance(body, bytes) else json.dumps(body).encode(), urlsplit(webhook["url"])
    usual = {
        "X-Hub-Signature-256": signature(webhook, data),
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery or str(uuid.uuid4()),
    }
    return Agent(webhook["url"], "").http("POST", url.path, data, usual | (headers or {}))


def issue(number, **more):
    return {"action": "opened", "issue": {"number": number, **more}, "repository": {"full_name": "octo/app"}}
