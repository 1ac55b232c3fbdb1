"""The official clients, and a raw legacy one whose requests can be left open."""

import http.client
import json
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.support import outside

HERE = Path(__file__).resolve().parent
LEGACY = "2025-11-25"
MODES = ["auto", "legacy"]


def python_client(agent, mode="auto", **options):
    return Client(agent.url + agent.path, auth=BearerAuth(agent.token), mode=mode, **options)


def typescript_client(agent, *calls):
    """`{"tools", "results", "progress"}`, after making each call, a name and its arguments."""
    sdk = outside.installed(outside.NODE_MODULES / "@modelcontextprotocol/sdk")
    command = [
        outside.NODE,
        HERE / "typescript_client.mjs",
        sdk,
        agent.url + agent.path,
        agent.token,
        json.dumps(calls),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen.pop("errors") == []
    return seen


def message(method, params=None, id=1):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}} | ({} if id is None else {"id": id})


def tool_call(name, id=1, meta=None, **arguments):
    return message("tools/call", {"name": name, "arguments": arguments, "_meta": meta or {}}, id)


def modern(request):
    """The request in its envelope, and the headers that mirror it."""
    version, params = "2026-07-28", request["params"]
    envelope = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": request["method"], "Mcp-Name": params.get("name", "")}
    return request | {"params": params | {"_meta": params.get("_meta", {}) | envelope}}, headers


@contextmanager
def opened(agent, body, headers=None, method="POST"):
    """Sends a request, and gives its connection. Leaving hangs up."""
    usual = {"Authorization": f"Bearer {agent.token}", "Accept": "application/json, text/event-stream"}
    with closing(http.client.HTTPConnection(urlsplit(agent.url).netloc, timeout=60)) as connection:
        connection.request(method, agent.path, body and json.dumps(body).encode(), usual | (headers or {}))
        yield connection


def events(response):
    assert response.getheader("Content-Type") == "text/event-stream"
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def new_session(agent):
    """The headers of a legacy session."""
    with opened(agent, message("initialize", {"protocolVersion": LEGACY})) as connection:
        return {"Mcp-Session-Id": connection.getresponse().getheader("Mcp-Session-Id"), "MCP-Protocol-Version": LEGACY}
