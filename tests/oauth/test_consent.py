"""Discovery, registration and the consent page."""

import pytest

from gatepost.daemon.hub.web.oauth.clients import Client
from gatepost.protocol.requests.console import MakeSignInLink
from gatepost.protocol.requests.devices import ListDevices, Pair
from gatepost.protocol.requests.tokens import CreateApprover
from tests.oauth.flow import REDIRECT, Flow, error, offered, returned, signed_in


@pytest.mark.parametrize("path", ["/mcp", "/mcp/fx"])
def test_a_401_leads_to_both_documents(flow, path):
    url = flow.stack.url
    challenge = flow.http.post(path, json={}).headers["WWW-Authenticate"]
    resource = flow.http.get(challenge.split('"')[1]).json()
    assert (resource["resource"], resource["authorization_servers"]) == (url + path, [url])
    server = flow.http.get("/.well-known/oauth-authorization-server").json()
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (url, ["S256"])
    assert flow.http.get("/.well-known/oauth-protected-resource/v1").status_code == 404


def test_a_redirect_uri_must_be_safe_to_send_a_code_to(flow):
    good = ["https://a.invalid/cb?x=1", "http://localhost:1/cb", "http://[::1]/", "editor://a.b/cb", "com.example:/cb"]
    assert flow.register(redirect_uris=good, logo_uri=7).json()["redirect_uris"] == good
    bad = [
        "http://a.invalid/",
        "javascript://%0Aalert(1)",
        "data:text/html,x",
        "https://a.invalid/#x",
        "/cb",
        "https:/a",
    ]
    bad += ["https://a@b.invalid/", "https://a.invalid\\b", "https://a.invalid/\r\nX:1", "https://аpple.invalid/"]
    for uri in [*bad, "https://a.invalid:x/", "FILE:///etc"]:
        assert error(flow.register(redirect_uris=[uri])) == (400, "invalid_redirect_uri"), uri


def test_bad_metadata_is_refused(flow):
    many = [f"https://a.invalid/{n}{'x' * 400}" for n in range(8)]
    wrong = [{"redirect_uris": []}, {"redirect_uris": many}, {"client_name": 1}, {"grant_types": ["implicit"]}]
    for metadata in [*wrong, {"token_endpoint_auth_method": "private_key_jwt"}]:
        assert error(flow.register(**metadata)) == (400, "invalid_client_metadata")
    assert error(flow.http.post("/oauth/register", content=b"\xff{")) == (400, "invalid_client_metadata")


def test_only_a_loopback_redirect_may_change_its_port():
    client = Client("app", ("http://127.0.0.1:1/cb", "https://a.invalid/cb"), False)
    assert client.may_return_to("http://127.0.0.1:2/cb") and client.may_return_to("https://a.invalid/cb")
    for uri in ("http://127.0.0.1:2/cb/", "http://localhost:1/cb", "https://a.invalid:2/cb", "http://x@127.0.0.1/cb"):
        assert not client.may_return_to(uri)


def test_the_answer_carries_the_state_and_the_issuer(flow):
    usual = {"keep": "1", "iss": flow.stack.url, "state": "a b&c"}
    assert returned(flow.consent(form={"decision": "deny"})) == usual | {"error": "access_denied"}
    assert returned(flow.consent()).items() > usual.items()


def test_a_bad_request_is_shown_and_never_redirected(flow):
    for query in ({"redirect_uri": REDIRECT + "x"}, {"redirect_uri": ""}, {"client_id": "gpc_x"}):
        for response in flow.page(**query), flow.consent(**query):
            assert response.status_code == 400 and "client.invalid" not in response.text
    for query, name in [
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.invalid/mcp"}, "invalid_target"),
        ({"resource": f"{flow.stack.url}/v1"}, "invalid_target"),
    ]:
        for response in flow.page(**query), flow.consent(**query):
            assert response.status_code == 400 and f"error={name}&amp;" in response.text


def test_a_slip_on_the_form_keeps_what_was_chosen(flow):
    response = flow.consent(["fx__echo"], {"name": "two words"})
    assert response.status_code == 400 and "cannot be a name" in response.text and 'value="two words"' in response.text
    assert 'value="fx__echo" checked' in response.text and 'value="fx__write" checked' not in response.text
    assert "No tool on laptop" in flow.consent(["fx__*", "absent"]).text


def test_a_clients_name_stays_text(flow):
    response = Flow(flow.stack, flow.browser, client_name='<img src=x>"\u202e').page()
    assert "&lt;img src=x&gt;&#34;\\u202e" in response.text and "<img" not in response.text
    assert {"fx__echo", "fx__write", "*"} < set(offered(response)) and response.headers["X-Frame-Options"] == "DENY"


def test_consent_needs_the_owners_own_sign_in_and_page(flow):
    stack, key = flow.stack, flow.browser.headers.pop("Gatepost-Page-Key")
    assert flow.consent().status_code == 401
    flow.browser.headers.update({"Gatepost-Page-Key": key, "Origin": "https://client.invalid"})
    assert flow.consent().status_code == 403
    stack.ask(CreateApprover("colleague"))
    flow.browser = signed_in(stack, stack.ask(MakeSignInLink("colleague"))["url"])
    assert flow.page().status_code == flow.consent().status_code == 403
    stack.host.ask("hub", Pair(), "stranger")
    flow.browser = signed_in(stack, stack.host.ask("hub", MakeSignInLink(), "stranger")["url"])
    assert offered(flow.page()) == [] and flow.consent().status_code == 400
    assert not stack.sql("SELECT 1 FROM oauth_grants WHERE name = %s", flow.name)


def test_a_sign_in_made_on_a_device_can_give_only_that_device(flow):
    stack = flow.stack
    server = stack.add_device("server")
    [device] = [one["id"] for one in stack.ask(ListDevices()) if one["name"] == "server"]
    assert "required checked" not in flow.page().text
    flow.connect(form={"device": device, f"tools-{device}": "*"})
    assert stack.sql("SELECT device FROM tokens WHERE name = %s", flow.name) == [{"device": device}]
    flow.browser = signed_in(stack, server.ask("runner", MakeSignInLink())["url"])
    assert "laptop" not in flow.page().text and flow.consent().status_code == 400
