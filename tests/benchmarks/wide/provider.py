"""A stdio MCP server that does as little as it can. Its argument is how many tools to list beside its own."""

import base64
import hashlib
import json
import random
import sys
import time

READ = {"annotations": {"readOnlyHint": True}}
DATA = {"name": "data", "mediaType": "application/octet-stream"}
SCHEMA = {"type": "object", "properties": {"value": {"type": ["string", "array"]}, "n": {"type": "integer"}}}
TOOLS = {
    "length": READ,
    "text": READ,
    "artifact": READ | {"_meta": {"gatepost": {"artifacts": [DATA]}}},
    "stamp": {},
    "hang": {},
}


def artifact_of(size):
    return random.Random(size).randbytes(size)


def listed(more):
    """Each of the further tools has a schema and a description of its own, of about 700 bytes together."""
    for name, fields in TOOLS.items():
        yield {"name": name, "description": name, "inputSchema": SCHEMA, **fields}
    for number in range(more):
        fields = {f"field_{number}_{n}": {"type": "string", "description": "What it is for. " * 3} for n in range(5)}
        schema = {"type": "object", "properties": fields}
        yield {"name": f"tool_{number}", "description": "What it does. " * 12, "inputSchema": schema, **READ}


def send(**message):
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    sys.stdout.buffer.flush()


def said(text, **more):
    return {"content": [{"type": "text", "text": str(text)}], **more}


def call(params, lines):
    arguments = params.get("arguments", {})
    match params["name"]:
        case "text":
            return said("x" * arguments["n"])
        case "stamp":
            return said(f"{len(arguments['value'])} {time.time()!r}")
        case "hang":
            return None
        case "artifact":
            data = artifact_of(arguments["n"])
            commit = DATA | {"token": params["_meta"]["gatepost"]["token"], "data": base64.b64encode(data).decode()}
            send(id="commit", method="gatepost/artifacts/commit", params=commit)
            next(lines)
            reference = DATA | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            return said("committed", _meta={"gatepost": {"artifacts": [reference]}})
    return said(len(arguments["value"]))


def main():
    about = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "b", "version": "1"},
    }
    fixed = {"initialize": about, "tools/list": {"tools": list(listed(int(sys.argv[1])))}, "ping": {}}
    with open(0, "rb", buffering=1 << 20) as lines:
        for request in map(json.loads, lines):
            if "id" not in request:
                continue
            if request["method"] == "tools/call":
                if result := call(request["params"], lines):
                    send(id=request["id"], result=result)
            elif request["method"] in fixed:
                send(id=request["id"], result=fixed[request["method"]])
            else:
                send(id=request["id"], error={"code": -32601, "message": "No such method."})


if __name__ == "__main__":
    main()
