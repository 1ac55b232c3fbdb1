"""A raw caller of a hub's HTTP routes, which shares no code with the product. It is safe to use from many threads."""

import http.client
import json
from typing import Any, NamedTuple
from urllib.parse import urlsplit

MODERN = "2026-07-28"


class Response(NamedTuple):
    status: int
    body: Any
    """Parsed if it is JSON. Of an event stream, the last event."""


class Result(dict):
    """An MCP tool result."""

    @property
    def meta(self):
        return self["_meta"]["gatepost"]

    @property
    def id(self):
        return self.meta["call"]

    @property
    def state(self):
        return self.meta["state"]

    @property
    def code(self):
        return self.meta["code"]

    @property
    def text(self):
        return "".join(part.get("text", "") for part in self["content"])


class Agent:
    def __init__(self, url, token, path="/mcp", tls=None):
        self.url, self.token, self.path, self.tls = url, token, path, tls

    def http(self, method, path, body=None, headers=None):
        """Any route, with the bearer token. A body that is not bytes is sent as JSON."""
        address = urlsplit(self.url)
        if address.scheme == "https":
            connection = http.client.HTTPSConnection(address.netloc, timeout=60, context=self.tls)
        else:
            connection = http.client.HTTPConnection(address.netloc, timeout=60)
        usual = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, path, data, usual | (headers or {}))
            response = connection.getresponse()
            kind, data = response.getheader("Content-Type", ""), response.read()
        finally:
            connection.close()
        if kind.startswith("text/event-stream"):
            kind, data = "json", [line for line in data.split(b"\n") if line.startswith(b"data:")][-1][5:]
        return Response(response.status, json.loads(data) if "json" in kind and data else data)

    def rpc(self, method, params=None, meta=None, headers=None):
        """One request in the modern revision, which needs no handshake."""
        envelope = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
        params = {**(params or {}), "_meta": envelope | (meta or {})}
        routing = {"MCP-Protocol-Version": MODERN, "Mcp-Method": method}
        if "name" in params:
            routing["Mcp-Name"] = params["name"]
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http("POST", self.path, request, routing | (headers or {}))

    def tools(self):
        """The names that it may call."""
        return [tool["name"] for tool in _result(self.rpc("tools/list"))["tools"]]

    def call(self, tool, arguments=None, /, *, key=None, **more):
        """`key` is an idempotency key."""
        meta = {"gatepost": {"idempotencyKey": key}} if key else None
        return Result(_result(self.rpc("tools/call", {"name": tool, "arguments": (arguments or {}) | more}, meta)))


def _result(response):
    assert response.status == 200 and "result" in response.body, response
    return response.body["result"]
