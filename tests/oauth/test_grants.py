"""Codes, access tokens and refresh tokens."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from gatepost.daemon.hub.access import ACCESS
from gatepost.daemon.hub.keys import HubKeys
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.tokens import ListTokens, RevokeToken, RotateToken
from tests.oauth.flow import Flow, error, returned, signed_in
from tests.support.agent import Agent
from tests.support.owner import approve, reaches

INVALID_GRANT = (400, "invalid_grant")


def listed(flow):
    return [token for token in flow.stack.ask(ListTokens()) if token["name"].startswith(flow.name)]


def expiring(flow, tokens, seconds):
    """The same access token, as it would be with this long to live."""
    keys = HubKeys(flow.stack.host.home.hub / "keys", "stable")
    access = replace(ACCESS.open(keys, tokens["access_token"]), expires_at=int(time.time()) + seconds)
    return {"access_token": ACCESS.make(keys, access)}


def test_a_grant_is_an_ordinary_token_that_revoke_ends(flow):
    tokens = flow.connect(["fx__echo"])
    agent = flow.agent(tokens)
    assert (tokens["token_type"], tokens["expires_in"]) == ("Bearer", 3600)
    assert agent.tools() == ["fx__echo"] and agent.call("fx__echo", text="hi").text == "hi"
    assert agent.call("fx__count").code == "not_permitted"
    [token] = listed(flow)
    assert (token["device"], token["tools"]) == ("laptop", ["fx__echo"]) and token["expires_at"]
    flow.stack.ask(RevokeToken(flow.name))
    assert agent.rpc("tools/call", {"name": "fx__echo"}).status == 401 and error(flow.refresh(tokens)) == INVALID_GRANT


def test_a_waiting_write_outlives_its_access_token_and_the_next_collects_it(flow):
    first = flow.connect()
    waiting = flow.agent(expiring(flow, first, 60)).call("fx__write", value="once")
    [row] = flow.stack.sql("SELECT due_at - created_at AS left FROM calls WHERE id = %s", waiting.id)
    assert row["left"].total_seconds() == 900 and flow.status(expiring(flow, first, 0)) == 401
    second = flow.refresh(first).json()
    assert flow.agent(second).call("fx__write", value="once").id == waiting.id
    approve(flow.stack, waiting.id), reaches(flow.stack, waiting.id, "succeeded")
    result = flow.agent(flow.refresh(second).json()).call("fx__write", value="once")
    assert (result.id, result["structuredContent"]) == (waiting.id, {"wrote": "once"})
    assert len(flow.stack.ledger("write")) == 1


def test_reusing_any_earlier_refresh_token_ends_the_grant(flow):
    first = flow.connect()
    third = flow.refresh(flow.refresh(first).json()).json()
    assert flow.status(first) == flow.status(third) == 200
    assert error(flow.refresh(first)) == error(flow.refresh(third)) == INVALID_GRANT
    assert flow.status(third) == 401 and not listed(flow)


def test_a_code_works_once_even_in_a_race(flow):
    code = returned(flow.consent())["code"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(flow.redeem, [code] * 4))
    assert sorted(answer.status_code for answer in answers)[1:] == [400] * 3 and not listed(flow)


def test_a_code_is_bound_to_its_verifier_client_redirect_and_resource(flow):
    code, other = returned(flow.consent())["code"], flow.register().json()["client_id"]
    for wrong in ({"code_verifier": "x" * 43}, {"client_id": other}, {"redirect_uri": "https://client.invalid/"}):
        assert error(flow.redeem(code, **wrong)) == INVALID_GRANT
    assert error(flow.redeem(code, code_verifier="")) == (400, "invalid_request")
    assert error(flow.redeem(code, resource="https://other.invalid/mcp")) == (400, "invalid_target")
    assert error(flow.refresh({"refresh_token": "gpr_" + code[4:]})) == INVALID_GRANT
    assert not listed(flow)
    tokens = flow.redeem(code).json()
    assert error(flow.refresh(tokens, client_id=other)) == INVALID_GRANT and flow.refresh(tokens).status_code == 200


def test_an_access_token_works_only_at_its_resource(flow):
    url = flow.stack.url
    whole, one = flow.connect(), flow.connect(resource=f"{url}/mcp/fx/")
    assert [flow.status(whole, path) for path in ("/mcp", "/mcp/fx")] == [200, 200]
    assert [flow.status(one, path) for path in ("/mcp", "/mcp/fx", "/mcp/fx2")] == [401, 200, 401]
    assert sorted(token["tools"] for token in listed(flow)) == [["*"], ["fx__*"]]  # Both asked for one name.
    assert error(flow.refresh(one, resource=f"{url}/mcp")) == (400, "invalid_target")
    for method, path in ("POST", "/v1/sessions"), ("GET", "/v1/events"), ("GET", "/v1/approvals"):
        assert flow.agent(whole).http(method, path, {} if method == "POST" else None).status == 401
    for text in (whole["refresh_token"], "gpo_" + whole["refresh_token"][4:], whole["access_token"][:-2], "gpo_"):
        assert flow.status({"access_token": text}) == 401


def test_rotating_the_token_takes_it_from_the_client(flow):
    tokens = flow.connect()
    rotated = Agent(flow.stack.url, flow.stack.ask(RotateToken(flow.name))["token"])
    assert flow.status(tokens) == 401 and error(flow.refresh(tokens)) == INVALID_GRANT
    flow.http.post("/oauth/revoke", data={"client_id": flow.client_id, "token": tokens["refresh_token"]})
    assert rotated.tools()


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
def test_a_client_can_give_up_its_own_grant(flow, which):
    tokens = flow.connect()
    for client, status in (flow.register().json()["client_id"], 200), (flow.client_id, 401):
        assert flow.http.post("/oauth/revoke", data={"client_id": client, "token": tokens[which]}).status_code == 200
        assert flow.status(tokens) == status


def test_a_client_with_a_secret_must_show_it(flow):
    flow = Flow(flow.stack, flow.browser, token_endpoint_auth_method=None)
    code, secret = returned(flow.consent())["code"], flow.registration["client_secret"]
    assert error(flow.redeem(code)) == error(flow.redeem(code, client_secret="é")) == (401, "invalid_client")
    tokens = flow.redeem(code, auth=(flow.client_id, secret), client_id="").json()
    assert flow.refresh(tokens, client_secret=secret).status_code == 200


def test_old_codes_and_dead_grants_stop_working_and_are_pruned(flow):
    sql, code, tokens = flow.stack.sql, returned(flow.consent())["code"], flow.connect()
    sql("UPDATE oauth_grants SET created_at = now() - '121 s'::interval WHERE name = %s", flow.name)
    assert error(flow.redeem(code)) == INVALID_GRANT and flow.refresh(tokens).status_code == 200
    flow.stack.ask(RevokeToken(flow.name))
    flow.consent(form={"name": "another"})
    assert not sql("SELECT 1 FROM oauth_grants WHERE name = %s", flow.name)


def test_revoking_the_device_ends_its_grants_and_codes(stack):
    flow = Flow(stack, signed_in(stack))
    tokens, code = flow.connect(), returned(flow.consent())["code"]
    stack.ask(RevokeDevice("laptop"))
    assert flow.status(tokens) == 401 and error(flow.refresh(tokens)) == error(flow.redeem(code)) == INVALID_GRANT
    assert not listed(flow)


def test_a_malformed_token_request_is_named(flow):
    assert error(flow.token(grant_type="password")) == (400, "unsupported_grant_type")
    assert error(flow.token(grant_type=["a", "b"])) == error(flow.token()) == (400, "invalid_request")
    assert error(flow.token(client_id="gpc_\0\U0001f600")) == (401, "invalid_client")
    assert error(flow.token(code="x" * 20_000)) == (413, "invalid_request")
    assert error(flow.redeem("\0é")) == INVALID_GRANT
    response = flow.http.post("/oauth/token", json={})
    assert error(response) == (400, "invalid_request") and response.headers["Cache-Control"] == "no-store"
