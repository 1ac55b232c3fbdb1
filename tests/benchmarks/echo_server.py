"""The stdio MCP server behind every product. It does as little as it can, so that the product is what is measured."""

import json
import sys

ECHO = {
    "name": "echo",
    "description": "Gives back its text.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
    "annotations": {"readOnlyHint": True},
}
FIXED = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [ECHO]},
    "ping": {},
}


def answer(request):
    if request["method"] == "tools/call":
        return {"result": {"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}}
    if request["method"] in FIXED:
        return {"result": FIXED[request["method"]]}
    return {"error": {"code": -32601, "message": "No such method."}}


if __name__ == "__main__":
    with open(0, "rb", buffering=1 << 20) as lines:
        for request in map(json.loads, lines):
            if "id" in request and "method" in request:
                reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request)}
                sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n")
                sys.stdout.buffer.flush()
