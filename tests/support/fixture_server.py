"""A scriptable stdio MCP server for tests, on the standard library alone.

Start it with `command(...)`, and let its sandbox read `FOLDER` and write the folder that holds its ledger. The ledger
has one JSON line for each `tools/call`, written before the tool runs: `read_ledger` gives them back.
"""

import argparse
import base64
import hashlib
import itertools
import json
import os
import queue
import socket
import sys
import threading
import time
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
MODERN, LEGACY = "2026-07-28", "2025-11-25"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
READ, WRITE = {"readOnlyHint": True}, {"readOnlyHint": False}
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}

TOOLS = {}


def command(*flags, era="legacy", ledger=None):
    flags = ("--era", era, *(("--ledger", ledger) if ledger else ()), *flags)
    return [sys.executable, "-IS", str(Path(__file__).resolve()), *map(str, flags)]


def read_ledger(path, tool=None):
    """Each entry has `tool`, `arguments`, `meta` and `pid`. A cancellation is the tool `(cancelled)`."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [entry for entry in map(json.loads, lines) if tool in (None, entry["tool"])]


def tool(annotations, slow=False, schema=None, **more):
    """A slow tool runs in a thread, so that others are answered meanwhile."""

    def register(run):
        definition = {"name": run.__name__, "description": run.__doc__, "inputSchema": {"type": "object"}, **more}
        definition["inputSchema"] |= schema or {}
        TOOLS[run.__name__] = definition | ({"annotations": annotations} if annotations else {}), run, slow
        return run

    return register


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def structured(value):
    return text(json.dumps(value, ensure_ascii=False), structuredContent=value)


@tool(READ, schema={"properties": {"text": {"type": "string"}}})
def echo(call, /, **arguments):
    """Gives back `text`, with all of its arguments as structured content."""
    return text(arguments.get("text", ""), structuredContent=arguments)


@tool(READ)
def count(call):
    """Counts its calls in this process."""
    return text(str(next(call.server.counter)))


@tool(READ, slow=True)
def sleep(call, seconds=0, steps=1, until=None, message="working"):
    """Reports progress at each step, and then waits for the file `until` to exist."""
    for step in range(steps):
        call.progress(step + 1, steps, message)
        time.sleep(seconds / steps)
    while until and not os.path.exists(until):
        time.sleep(0.01)
    return text("slept")


@tool(READ)
def crash(call):
    """Ends the process without answering."""
    os._exit(3)


@tool(WRITE, slow=True)
def write(call, value=None, path=None, seconds=0, until=None, crash=False, state=None, **rest):
    """Its effect is its ledger entry, and a line in `path`. Then it waits as `sleep` does, crashes or answers."""
    if path:
        with open(path, "a") as file:
            file.write(f"{value}\n")
    sleep(call, seconds, until=until)
    if crash:
        os._exit(3)
    result = structured({"wrote": value})
    return result | {"isError": True, "_meta": {"gatepost": {"executionState": state}}} if state else result


@tool(None)
def unhinted(call):
    """Does not say whether it only reads."""
    return text("unhinted")


@tool(READ)
def blob(call, size, unit="x"):
    """Gives `size` bytes of UTF-8, rounded down to whole units."""
    return text(unit * (size // len(unit.encode())))


@tool(READ)
def report(call, variable=None):
    """Tells how it was started and called, or only the value of one variable."""
    if variable:
        return text(os.environ[variable])
    started = {"env": dict(os.environ), "argv": sys.argv, "cwd": os.getcwd(), "pid": os.getpid()}
    return structured(started | {"meta": call.meta})


@tool(READ)
def change_tools(call, tools):
    """Lays `{name: fields or null}` over its tool list, and says that the list changed."""
    call.server.changes.update(tools)
    if call.server.listening:
        call.server.send({"method": "notifications/tools/list_changed"})
    return text("changed")


@tool(READ)
def answer(call, result=None, error=None, line=None):
    """Answers with this result, this JSON-RPC error, or this line, in which ID stands for the request's id."""
    if line is not None:
        call.server.write(line.replace("ID", json.dumps(call.id)).encode("latin-1") + b"\n")
    else:
        call.server.send({"id": call.id} | ({"error": error} if error else {"result": result}))


@tool(READ, outputSchema=NUMBER)
def typed(call, n):
    """Has an output schema, which it breaks unless `n` is an integer."""
    return structured({"n": n})


@tool(READ)
def shout(call, text="x", times=1):
    """Writes to standard error before it answers."""
    print(text * times, file=sys.stderr, flush=True)
    return structured({})


@tool(READ)
def read_file(call, path):
    """Reads a file."""
    return text(Path(path).read_text())


@tool(READ)
def connect(call, path):
    """Connects to a Unix socket."""
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
    return text("connected")


@tool(READ, slow=True)
def ask_runner(call, method, params=None):
    """Sends its client a request, and gives back the whole answer."""
    return structured(call.server.ask(method, params or {}))


@tool(READ, slow=True, _meta={"gatepost": {"artifacts": [{"name": "note", "mediaType": "text/plain"}]}})
def artifact(call, content, token=None):
    """Commits `content` as the artifact that it declares."""
    data, named = content.encode(), {"name": "note", "mediaType": "text/plain"}
    token = token or call.meta["gatepost"]["token"]
    call.server.ask("gatepost/artifacts/commit", named | {"token": token, "data": base64.b64encode(data).decode()})
    reference = named | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    return text("committed", _meta={"gatepost": {"artifacts": [reference]}})


@tool(READ)
def question(call):
    """Asks for a name, in the modern way, and then gives back the answers."""
    if "inputResponses" in call.params:
        return structured({"responses": call.params["inputResponses"], "state": call.params.get("requestState")})
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
    requests = {"who": {"method": "elicitation/create", "params": form}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}


class Call:
    def __init__(self, server, message):
        self.server, self.id, self.params = server, message["id"], message["params"]
        self.meta = self.params.get("_meta", {})

    def progress(self, done, total, message):
        if "progressToken" in self.meta:
            params = {"progressToken": self.meta["progressToken"], "progress": done, "total": total, "message": message}
            self.server.send({"method": "notifications/progress", "params": params})

    def run(self, function):
        try:
            result = function(self, **self.params.get("arguments", {}))
        except Exception as error:
            result = text(f"{type(error).__name__}: {error}", isError=True)
        if result is not None:
            self.server.reply(self.id, result)


class Server:
    def __init__(self, options):
        self.options, self.modern = options, options.era == "modern"
        self.counter, self.changes, self.listening = itertools.count(1), {}, False
        self.lock, self.ids, self.asked = threading.Lock(), itertools.count(1), {}
        if options.tools and os.path.exists(options.tools):
            self.changes = json.loads(Path(options.tools).read_text())

    def write(self, data):
        with self.lock:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def send(self, message):
        message = {"jsonrpc": "2.0", **message}
        if not self.modern:  # As the TypeScript SDK does, put the id last.
            message = dict(reversed(message.items()))
        self.write(json.dumps(message, ensure_ascii=False).encode() + b"\n")

    def reply(self, id, result):
        self.send({"id": id, "result": {"resultType": "complete", **result} if self.modern else result})

    def refuse(self, id, code, message):
        self.send({"id": id, "error": {"code": code, "message": message}})

    def ask(self, method, params):
        self.asked[id := next(self.ids)] = answers = queue.Queue()
        self.send({"id": id, "method": method, "params": params})
        return answers.get()

    def note(self, name, arguments, meta):
        if self.options.ledger:
            with open(self.options.ledger, "a") as file:
                file.write(json.dumps({"tool": name, "arguments": arguments, "meta": meta, "pid": os.getpid()}) + "\n")

    def definitions(self):
        found = {name: entry[0] for name, entry in TOOLS.items() if not self.options.only or name in self.options.only}
        for name, fields in self.changes.items():
            base = found.get(name) or TOOLS["echo"][0] | {"name": name}
            found[name] = None if fields is None else base | fields
        return [definition for definition in found.values() if definition]

    def handle(self, message):
        method, id, params = message.get("method"), message.get("id"), message.get("params") or {}
        about = {"capabilities": {"tools": {"listChanged": True}}}
        identity = {"name": "fixture", "version": "1.2.3"}
        if method is None:
            self.asked.pop(id).put(message)
        elif id is None:
            if method == "notifications/cancelled":
                self.note("(cancelled)", params, {})
            elif method == "gatepost/online" and self.options.note_online:
                self.note("(online)", params, {})
        elif method == "initialize" and self.modern:
            self.refuse(id, -32022, "Unsupported protocol version")
        elif method == "initialize":
            self.listening = True
            self.reply(id, about | {"protocolVersion": LEGACY, "serverInfo": identity})
        elif self.modern and params.get("_meta", {}).get(VERSION_KEY) != MODERN:
            self.refuse(id, -32602, "No protocol version in _meta")
        elif method == "server/discover" and self.modern:
            meta = {"io.modelcontextprotocol/serverInfo": identity}
            self.reply(id, about | {"supportedVersions": [MODERN], "ttlMs": 0, "cacheScope": "private", "_meta": meta})
        elif method == "subscriptions/listen" and self.modern:
            self.listening = True
        elif method == "tools/list":
            start, tools = int(params.get("cursor", 0)), self.definitions()
            end = start + self.options.page
            self.reply(id, {"tools": tools[start:end]} | ({"nextCursor": str(end)} if end < len(tools) else {}))
        elif method == "tools/call":
            call = Call(self, message)
            self.note(params["name"], params.get("arguments", {}), call.meta)
            _, function, slow = TOOLS.get(params["name"], TOOLS["echo"])
            threading.Thread(target=call.run, args=[function], daemon=True).start() if slow else call.run(function)
        elif self.options.unknown == "exit":
            os._exit(4)
        elif self.options.unknown == "error":
            self.refuse(id, -32601, "Method not found")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--era", choices=["legacy", "modern"], default="legacy")
    parser.add_argument("--ledger")
    parser.add_argument("--tools", help="a JSON file, as for change_tools, read at each start; a new tool echoes")
    parser.add_argument("--only", action="append", help="list this tool, and no unnamed one")
    parser.add_argument("--page", type=int, default=1000, help="tools in each page of the list")
    parser.add_argument("--unknown", choices=["error", "silence", "exit"], default="error", help="for unknown methods")
    parser.add_argument("--hold", help="read no request while this file exists")
    parser.add_argument("--noise", action="store_true", help="start with lines that are no messages")
    parser.add_argument("--linger", action="store_true", help="ignore the end of input")
    parser.add_argument("--note-online", action="store_true", help="put each gatepost/online in the ledger")
    options, _ = parser.parse_known_args()
    server = Server(options)
    if options.noise:
        server.write(b"Fixture server 1.2.3\n\n42\n\xff\xfe\n{}\n")
    while options.hold and os.path.exists(options.hold):
        time.sleep(0.01)
    for line in sys.stdin.buffer:
        server.handle(json.loads(line))
    while options.linger:
        time.sleep(1)


if __name__ == "__main__":
    main()
