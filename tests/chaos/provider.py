"""An MCP server whose only effect is a line in its ledger: for each call, and for each event that was acknowledged."""

import json
import os
import sys
import threading
import time

LEDGER = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name != "write"}}
    for name in ("read", "write", "emit")
]


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")  # Short enough to be atomic.


def note(**entry):
    os.write(LEDGER, json.dumps(entry).encode() + b"\n")


def call(request, params):
    context, arguments = params["_meta"]["gatepost"], params["arguments"]
    note(call=context["call"], arguments=arguments, at=time.time(), key=context.get("idempotencyKey"))
    if params["name"] == "emit":
        event = {"id": f"e{arguments['n']}", "type": "note", "conversation": "one", "payload": {}}
        send(id=event["id"], method="gatepost/events/emit", params=event)
    answer = {"id": request, "result": {"content": [], "structuredContent": arguments}}
    threading.Timer(arguments["seconds"], send, kwargs=answer).start()


for message in map(json.loads, sys.stdin):
    match message:
        case {"method": "initialize", "id": request}:
            send(id=request, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
        case {"method": "tools/list", "id": request}:
            send(id=request, result={"tools": TOOLS})
        case {"method": "tools/call", "id": request, "params": params}:
            call(request, params)
        case {"method": _, "id": request}:
            send(id=request, error={"code": -32601, "message": "Method not found"})
        case {"result": _, "id": event}:
            note(event=event)
