"""A raw OAuth client and its owner's browser. No redirect is followed, so nothing is sent to a redirect URI."""

import base64
import hashlib
import re
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx

from gatepost.protocol.requests.devices import ListDevices
from tests.support.agent import Agent
from tests.support.console import Visitor, new_link

REDIRECT = "https://client.invalid/callback?keep=1"


def signed_in(stack, link=None):
    """An HTTP client with the cookie and the page key."""
    visitor = Visitor(link or new_link(stack))
    visitor.http.headers["Gatepost-Page-Key"] = visitor.key
    return visitor.http


def returned(response):
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["Location"]).query))


def error(response):
    return response.status_code, response.json()["error"]


def offered(response):
    return re.findall(r'type="checkbox" name="[^"]+" value="([^"]+)"', response.text)


class Flow:
    def __init__(self, stack, browser, client_id=None, **metadata):
        self.stack, self.browser = stack, browser
        self.http = httpx.Client(base_url=stack.url, trust_env=False, verify=False, timeout=60)
        self.verifier = secrets.token_urlsafe(32)
        self.name = f"client-{secrets.token_hex(4)}"
        self.registration = None if client_id else self.register(**metadata).json()
        self.client_id = client_id or self.registration["client_id"]

    def register(self, **metadata):
        usual = {"client_name": "A client", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none"}
        return self.http.post("/oauth/register", json=usual | metadata)

    def path(self, **query):
        usual = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": REDIRECT,
            "state": "a b&c",
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest())[:43],
            "code_challenge_method": "S256",
            "resource": f"{self.stack.url}/mcp",
        }
        return f"/oauth/authorize?{urlencode(usual | query)}"

    def page(self, **query):
        return self.browser.get(self.path(**query))

    def consent(self, tools=("*",), form=None, **query):
        device = next(one["id"] for one in self.stack.ask(ListDevices()) if one["name"] == "laptop")
        usual = {"decision": "allow", "device": device, "name": self.name, "lifetime": "30 days"}
        return self.browser.post(self.path(**query), data=usual | {f"tools-{device}": list(tools)} | (form or {}))

    def token(self, auth=None, **form):
        return self.http.post("/oauth/token", data={"client_id": self.client_id} | form, auth=auth)

    def redeem(self, code, **form):
        usual = {"grant_type": "authorization_code", "code_verifier": self.verifier, "redirect_uri": REDIRECT}
        return self.token(code=code, **usual | form)

    def refresh(self, tokens, **form):
        return self.token(grant_type="refresh_token", refresh_token=tokens["refresh_token"], **form)

    def connect(self, *arguments, **options):
        response = self.redeem(returned(self.consent(*arguments, **options))["code"])
        assert response.status_code == 200, response.text
        return response.json()

    def agent(self, tokens, path="/mcp"):
        return Agent(self.stack.url, tokens["access_token"], path)

    def status(self, tokens, path="/mcp"):
        return self.agent(tokens, path).rpc("tools/list").status
