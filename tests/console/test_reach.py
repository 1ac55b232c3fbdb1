"""Who can see and do what, on every route in the console's URL map."""

import re
from types import SimpleNamespace

import httpx
import pytest
from quart import Quart

from gatepost.daemon.hub.web.console import blueprint
from gatepost.protocol.requests.actions import ListActions, RequestAction
from gatepost.protocol.requests.console import ListSignIns, MakeSignInLink
from gatepost.protocol.requests.devices import ListDevices
from gatepost.protocol.requests.events import AddRoute, CreateWebhook, ListEvents, ListRoutes, ListWebhooks
from gatepost.protocol.requests.history import ListCalls
from gatepost.protocol.requests.permissions import ListTools
from gatepost.protocol.requests.tokens import CreateApprover, ListApprovers, ListTokens
from tests.console.scene import change_tools, emit_event, state_of, uncertain_write, waiting_write
from tests.support.console import Visitor, new_link
from tests.support.stack import wait_until

PUBLIC = {"assets.show", "sign_ins.welcome", "sign_ins.sign_in"}
ONES_OWN = {"sign_ins.sign_out", "devices.pair"}  # They name nothing, so they can reach nothing of another's.
LAST = ("tokens.rotate", "tokens.revoke", "devices.revoke", "sign_ins.sign_out")


def rules():
    (app := Quart(__name__, static_folder=None)).register_blueprint(blueprint)
    return {rule.endpoint.removeprefix("console."): rule for rule in app.url_map.iter_rules()}


@pytest.fixture(scope="module")
def world(module_stack):
    """Everything is on the laptop, and has "private" in its name or contents."""
    stack = module_stack
    stack.add_fixture()
    stack.device.cli(
        "plugin", "add", "private-hub", "--builtin", "github", "--secret", "token", "--yes", input="sesame\n"
    )
    agent = stack.agent("private-agent")
    change_tools(stack, agent, {"private": {"_meta": {"gatepost": {"userOnly": True}}}}, accept=True)
    route = stack.ask(AddRoute("fx", "private-agent"))
    webhook = stack.ask(CreateWebhook("private-hub"))
    emit_event(agent, "private.event", {"private": 1})
    (event,) = wait_until(lambda: stack.ask(ListEvents()))
    stack.ask(RequestAction("files", "private-files"))
    stack.ask(CreateApprover("private-approver", "private-agent"))
    uncertain, waiting = uncertain_write(stack, agent, "private"), waiting_write(stack, agent, value="private!")
    new_link(stack)
    (link,) = stack.ask(ListSignIns())
    other = stack.add_device("other")
    stack.token("bystander", "other")
    stack.ask(CreateApprover("narrow", "bystander"))
    stack.ask(CreateApprover("wide"))

    paths = {
        "call": waiting.id,
        "device": "laptop",
        "plugin": "fx",
        "tool": "fx__count",
        "token": "private-agent",
        "approver": "private-approver",
        "number": event["number"],
        "route": route["id"],
        "webhook": webhook["id"],
        "sign_in": link["id"],
    }
    forms = {
        "approvals.decide": {"decision": "approve", "digest": waiting.digest},
        "calls.reconcile": {"succeeded": "true"},
        "devices.pair": {},
        "devices.revoke": {},
        "plugins.configure": {"kind": "files", "label": "more", "device": "laptop"},
        "plugins.probe": {},
        "plugins.permit": {"rule": "deny"},
        "tokens.create": {"name": "new", "device": "laptop", "tools": "*"},
        "tokens.rotate": {},
        "tokens.revoke": {},
        "tokens.revoke_approver": {},
        "actions.run": {"tool": "fx__private", "device": "laptop"},
        "events.add_route": {"plugin": "fx", "token": "private-agent", "type": "new"},
        "events.remove_route": {},
        "events.remove_webhook": {},
        "sign_ins.end": {},
        "sign_ins.sign_out": {},
    }
    requests = []
    for name, rule in sorted(rules().items(), key=lambda item: LAST.index(item[0]) if item[0] in LAST else -1):
        if name not in PUBLIC:
            values = paths | {"call": uncertain} if name == "calls.reconcile" else paths
            path = re.sub(r"<(\w+)>", lambda found, values=values: str(values[found[1]]), rule.rule)
            requests.append((name, path, forms[name] if "POST" in rule.methods else None))
    requests += [("calls.show", f"/calls/{uncertain}", None), ("calls.index", "/calls?device=laptop", None)]
    requests.sort(key=lambda request: request[2] is not None)
    secrets = ["private", "laptop", waiting.id, waiting.digest, uncertain, link["id"]]
    return SimpleNamespace(stack=stack, agent=agent, other=other, waiting=waiting, requests=requests, secrets=secrets)


@pytest.fixture
def unchanged(world):
    def read():
        lists = (ListCalls, ListTokens, ListApprovers, ListRoutes, ListWebhooks, ListActions, ListTools)
        devices = [(one["name"], one["generation"]) for one in world.stack.ask(ListDevices())]
        links = [one for one in world.stack.ask(ListSignIns()) if not one["browser"]]
        return [devices, links, *(world.stack.ask(kind()) for kind in lists)]

    before = read()
    yield
    assert read() == before
    assert world.agent.tools()


def send(visitor, path, form):
    return visitor.get(path) if form is None else visitor.post(path, **form)


@pytest.mark.parametrize("who", ["another owner", "another device", "another token's approver"])
def test_an_outsider_sees_and_does_nothing(world, unchanged, who):
    stack = world.stack
    if who == "another owner":
        visitor = Visitor(stack.host.ask("hub", MakeSignInLink(), f"not-{stack.owner}")["url"])
    else:
        visitor = Visitor(new_link(stack, device=world.other) if who == "another device" else new_link(stack, "narrow"))
    assert visitor.get("/").status_code == 200
    for name, path, form in world.requests:
        response = send(visitor, path, form)
        assert [word for word in world.secrets if word in response.text and word not in f"{path}{form}"] == [], path
        if name not in ONES_OWN and (form is not None or rules()[name].arguments or "?" in path):
            assert response.status_code in (403, 404), (path, response.text)
        else:
            assert response.status_code in (200, 303, 403), path


def test_the_chart_counts_nothing_of_another_device(world):
    def counted(visitor):
        return int(re.search(r"<dt>Calls</dt><dd>(\d+)", visitor.get("/calls?grain=day").text)[1])

    assert counted(Visitor(new_link(world.stack))) > 0 == counted(Visitor(new_link(world.stack, device=world.other)))


def test_a_device_cannot_widen_its_reach(world):
    assert Visitor(new_link(world.stack, device=world.other)).post("/devices").status_code == 403
    assert world.other.cli("console", "--approver", "wide", status=1)["code"] == "not_found"


def test_an_approver_has_only_what_waits(world, unchanged):
    visitor = Visitor(new_link(world.stack, "wide"))
    for name, path, form in world.requests:
        if path in ("/", f"/calls/{world.waiting.id}"):
            text = visitor.get(path).text
            assert "private!" in text and "Uncertain" not in text
        elif name not in ("approvals.decide", "sign_ins.sign_out"):
            response = send(visitor, path, form)
            assert response.status_code == (409 if name == "calls.show" else 403), path


@pytest.mark.parametrize("held", ["agent token", "cookie", "page key", "cookie and another key"])
def test_less_than_a_whole_sign_in_opens_nothing(world, unchanged, held):
    owner, token = Visitor(new_link(world.stack)), world.agent.token
    ((cookie, secret),) = owner.http.cookies.items()
    headers = {
        "agent token": {"Authorization": f"Bearer {token}", "Cookie": f"{cookie}={token}", "Gatepost-Page-Key": token},
        "cookie": {"Cookie": f"{cookie}={secret}"},
        "page key": {"Gatepost-Page-Key": owner.key},
        "cookie and another key": {
            "Cookie": f"{cookie}={secret}",
            "Gatepost-Page-Key": Visitor(new_link(world.stack)).key,
        },
    }[held]
    with httpx.Client(base_url=world.stack.url, headers=headers, trust_env=False, verify=False) as http:
        for _, path, form in world.requests:
            response = http.get(path) if form is None else http.post(path, data=form)
            assert response.status_code == 401 or (form is None and "<body data-shell>" in response.text), path
            assert not any(word in response.text for word in (*world.secrets, owner.key))
        assert http.post("/sign-in", data={"link": token}).status_code == 401


@pytest.mark.parametrize("header", [("Origin", "http://127.0.0.1:1"), ("Origin", "null"), ("Host", "rebound.example")])
def test_another_site_is_refused_even_with_a_whole_sign_in(world, unchanged, header):
    owner = Visitor(new_link(world.stack))
    owner.http.headers.update([header])
    assert {send(owner, path, form).status_code for _, path, form in world.requests} == {403}


def test_the_owner_can_do_all_of_that_and_is_shown_no_secret_or_path(world):
    """Last, as it undoes the world. It shows that the others were refused for who they are."""
    owner, seen = Visitor(new_link(world.stack)), ""
    for _, path, form in world.requests:
        response = send(owner, path, form)
        assert response.status_code in (200, 303), (path, response.text)
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["Cache-Control"] == "no-store"
        seen += response.text
    assert all(word in seen for word in world.secrets)
    assert not any(word in seen for word in ("sesame", "fixture_server", "/bin/python", str(world.stack.files)))
    assert state_of(world.stack, world.waiting.id) != "awaiting_approval"
    assert owner.get("/").status_code == 401
