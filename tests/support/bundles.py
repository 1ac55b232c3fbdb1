"""A small MCPB folder, whose server is one Python file with no dependency."""

import hashlib
import json
import zipfile

SERVER = """\
import json, os, sys

TOOLS = [
    {"name": name, "description": text, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    for name, text in [("greet", "Greets someone."), ("launch", "Shows how the server was started.")]
]


def answer(method, params):
    if method == "initialize":
        info = {"name": "greeter", "version": VERSION}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS}
    if method == "tools/call":
        text = json.dumps({"version": VERSION, "args": sys.argv[1:], "key": os.environ.get("API_KEY")})
        if params["name"] == "greet":
            text = "%s, %s" % (os.environ["GREETING"], params.get("arguments", {}).get("name", "world"))
        return {"content": [{"type": "text", "text": text}]}
    return {} if method == "ping" else None


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request.get("method"), request.get("params"))
        reply = {"error": {"code": -32601, "message": "Unknown method"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def make_mcpb_folder(folder, version="1.0.0", **changes):
    """Its tools are `greet(name)` and `launch()`. Its settings, none required, are `greeting`, `folders` and the
    secret `api_key`. `changes` replace top-level fields of the manifest."""
    manifest = {
        "manifest_version": "0.3",
        "name": "greeter",
        "version": version,
        "description": "Greets people.",
        "author": {"name": "Gatepost"},
        "server": {
            "type": "python",
            "entry_point": "server/main.py",
            "mcp_config": {
                "command": "python3",
                "args": ["${__dirname}/server/main.py", "${user_config.folders}"],
                "env": {"GREETING": "${user_config.greeting}", "API_KEY": "${user_config.api_key}"},
            },
        },
        "user_config": {
            "greeting": {"type": "string", "title": "Greeting", "description": "The first word.", "default": "Hello"},
            "folders": {"type": "directory", "title": "Folders", "description": "Where to work.", "multiple": True},
            "api_key": {"type": "string", "title": "API key", "description": "A secret.", "sensitive": True},
        },
    }
    (folder / "server").mkdir(parents=True, exist_ok=True)
    (folder / "server/main.py").write_text(f"VERSION = {version!r}\n{SERVER}")
    (folder / "manifest.json").write_text(json.dumps(manifest | changes, indent=2))
    return folder


def zip_mcpb(folder, target):
    """Zips the folder as it is, and gives the file and its digest."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return target, sha256_of(target)


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
