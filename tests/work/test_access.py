import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from gatepost import Client, Said, ToolCall
from gatepost.capabilities.tokens import OneOf, Tools, narrow
from gatepost.daemon.hub.work.api import ROUTES
from gatepost.protocol.requests.tokens import CreateApprover, RotateToken
from tests.support.agent import Agent
from tests.support.stack import Stack


def narrowed(token, *caveats):
    return narrow(token, caveats or (Tools(("*",)),), os.urandom(32))


def test_no_token_reaches_anothers_sessions_calls_or_artifacts(desk, token, machines, shared_hub):
    maker = narrowed(token)
    client = Client(desk.url, maker)
    [call] = client.hand_off(client.new_session(), ToolCall("fx__artifact", {"content": "private"}))
    claim = client.claim()
    client.new_session(Said("user", "Pending"))
    names = {"session": claim.session, "claim": claim.id, "call": call.id, "name": "note"}
    one = {"tool": "fx__echo"}
    everything = one | {"fence": claim.fence, "tools_digest": claim.tools_digest, "calls": [one], "messages": []}

    def statuses(holder, methods=("GET", "POST")):
        return {
            Agent(desk.url, holder).http(route.method, route.path.format(**names), body).status
            for route in ROUTES
            if "{" in route.path and route.method in methods
            for body in [{key: everything[key] for key in route.request.__struct_fields__ if key in everything} or None]
        }

    another_owner = Stack(machines, shared_hub, "neighbour").token()
    for stranger in (desk.token(), narrowed(token), narrowed(maker), another_owner):
        assert statuses(stranger) == {404}
        assert Client(desk.url, stranger).claim(0) is None
    assert statuses(desk.ask(CreateApprover("no-agent"))["token"]) == statuses("") == {401}
    assert statuses(maker, ["GET"]) == statuses(token, ["GET"]) == {200}
    assert (client.session(claim).status, client.session(claim).length) == ("running", 1)


def test_an_ancestor_is_held_to_the_caveats_of_the_sessions_own_token(desk, token, client):
    child = Client(desk.url, narrowed(token, Tools(("fx__echo",)), OneOf.of("text", "allowed")))
    session = child.new_session(Said("user", "Go"))
    claim = client.claim(0, refresh=True)
    assert [tool.name for tool in claim.tools] == ["fx__echo"]
    step = [ToolCall("fx__echo", {"text": "allowed"}), ToolCall("fx__echo", {"text": "other"}), ToolCall("fx__count")]
    assert [child.wait(call.id).code for call in client.hand_off(claim, *step)] == [None, *["not_permitted"] * 2]
    assert child.session(session).status == "pending"


def test_rotating_a_token_keeps_its_sessions(desk):
    session = Client(desk.url, desk.token("rotated")).new_session(Said("user", "Go"))
    assert Client(desk.url, desk.ask(RotateToken("rotated"))["token"]).claim(0).session == session.id


def test_an_artifact_is_downloaded_as_inert_bytes_whichever_door_made_it(desk, token):
    call = Agent(desk.url, token).call("fx__artifact", content="<script>é</script>")
    response = httpx.get(
        f"{desk.url}/v1/calls/{call.id}/artifacts/note", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )
    assert (response.content.decode(), response.headers["content-type"]) == ("<script>é</script>", "text/plain")
    assert (response.headers["content-disposition"], response.headers["x-content-type-options"]) == (
        "attachment",
        "nosniff",
    )


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/claims", b"{", 400, "malformed"),
        ("POST", "/v1/claims", b'{"wait": 1, "wait": 2}', 400, "duplicate key"),
        ("POST", "/v1/claims", {"wiat": 1}, 400, "wiat"),
        ("POST", "/v1/claims", {"wait": 301}, 400, "wait"),
        ("POST", "/v1/calls", b"[" * 10_000, 413, "max_json_depth"),
        ("GET", "/v1/calls/0?wait=nan", None, 400, "wait"),
        ("GET", "/v1/calls/%00", None, 400, "NUL"),
        ("GET", "/v1/sessions", None, 405, "POST"),
        ("GET", "/v1/sessions/0/nothing", None, 404, "no such route"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_cause(http, method, path, body, status, cause):
    response = http(method, path, body)
    assert (response.status, cause in response.body["message"]) == (status, True), response


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_description(desk, token, client, tmp_path):
    [call] = client.hand_off(client.new_session(), ToolCall("fx__artifact", {"content": "real"}))
    claim = client.claim()
    client.call("fx__write")
    description = Agent(desk.url, "").http("GET", "/v1/openapi.json").body
    assert {"/v1/events", "/v1/approvals", *(route.path for route in ROUTES)} <= set(description["paths"])
    approver = desk.ask(CreateApprover("fuzzed"))["token"]
    (tmp_path / "hooks.py").write_text(HOOKS)
    real = {"session": claim.session, "claim": claim.id, "call": call.id, "name": "note", "fence": claim.fence}
    real |= {"tools_digest": claim.tools_digest, "tool": "fx__echo", "agent": token, "approver": approver}
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = f"--checks {checks} --phases fuzzing --max-examples 10 --seed 1 --generation-database none --no-shrink"
    options += " --suppress-health-check all --request-timeout 60"
    done = subprocess.run(
        [Path(sys.executable).with_name("schemathesis"), "run", f"{desk.url}/v1/openapi.json", *options.split()],
        env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "REAL": repr(real), "NO_PROXY": "*", "no_proxy": "*"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 100


# Most requests are given real names, so that they get past the look-up, and none waits.
HOOKS = """
import ast, itertools, os, schemathesis
REAL, turns = ast.literal_eval(os.environ["REAL"]), itertools.count()

@schemathesis.hook
def before_call(context, case, kwargs):
    case.headers["Authorization"] = "Bearer " + REAL["approver" if "approvals" in case.path else "agent"]
    real = next(turns) % 4
    for part in (case.path_parameters, case.query, case.body):
        if isinstance(part, dict):
            part.update({name: REAL[name] for name in part if real and name in REAL})
            if "wait" in part:
                part["wait"] = 0
"""
