"""Plays the runner towards a kit plugin that runs as a real process."""

import base64
import hashlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

from gatepost.protocol.provider import BOOTSTRAP_FD, COMMIT_ARTIFACT, EMIT_EVENT

PATIENCE = 30


def until(condition):
    """Waits for something that another thread or process does."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def text(result):
    return "\n".join(block["text"] for block in result["content"])


def state(result):
    """`succeeded`, or the execution state of an error."""
    if not result.get("isError"):
        return "succeeded"
    return result.get("_meta", {}).get("gatepost", {}).get("executionState", "completed")


class Driver:
    def __init__(self, *arguments, bootstrap=None, env=None):
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | (env or {})
        descriptors = []
        if bootstrap is not None:
            reading, writing = os.pipe()
            os.write(writing, json.dumps(bootstrap).encode())
            os.close(writing)
            descriptors, environment[BOOTSTRAP_FD] = [reading], str(reading)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([sys.executable, *arguments], env=environment, pass_fds=descriptors, **pipes)
        for descriptor in descriptors:
            os.close(descriptor)
        self.log = ""
        self.strays = []
        self.artifacts = {}
        self.events = queue.Queue()
        """Each emit request, for the test to `confirm` or `refuse`."""
        self.others = queue.Queue()
        """Notifications, batches, and responses that no request waits for."""
        self._ids = itertools.count(1)
        self._waiting = {}
        self._writing = threading.Lock()
        self._threads = [threading.Thread(target=reader, daemon=True) for reader in (self._read, self._read_log)]
        for thread in self._threads:
            thread.start()

    @classmethod
    def builtin(cls, kind, data_folder, settings, secrets=None):
        bootstrap = {"settings": settings, "secrets": secrets or {}, "dataFolder": str(data_folder)}
        return cls("-m", f"gatepost.daemon.builtin.{kind}", bootstrap=bootstrap)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        for thread in self._threads:
            thread.join(PATIENCE)
        self.process.__exit__(None, None, None)
        print(self.log, file=sys.stderr)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        with self._writing:
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def start(self, method, params=None):
        future = Future()
        future.id = next(self._ids)
        self._waiting[future.id] = future
        self.send({"jsonrpc": "2.0", "id": future.id, "method": method, "params": params or {}})
        return future

    def request(self, method, params=None):
        return self.start(method, params).result(PATIENCE)

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["result"]["tools"]}

    def start_call(self, tool, arguments=None, key=None):
        call = {"call": "call-1", "token": "t", "package": {"plugin": "p", "version": "1", "release": "r"}}
        call["idempotencyKey"] = key
        meta = {"gatepost": call, "progressToken": "progress-1"}
        return self.start("tools/call", {"name": tool, "arguments": arguments or {}, "_meta": meta})

    def call(self, tool, arguments=None, key=None):
        return self.start_call(tool, arguments, key).result(PATIENCE)["result"]

    def value(self, tool, arguments=None, key=None):
        """The structured result of a call that must succeed."""
        result = self.call(tool, arguments, key)
        assert state(result) == "succeeded", result
        return result["structuredContent"]

    def reconcile(self, tool, arguments, key):
        reconciler = self.tools()[tool]["_meta"]["gatepost"]["reconcile"]
        return self.value(reconciler, {"idempotencyKey": key, "tool": tool, "arguments": arguments})["outcome"]

    def confirm(self, request, result=None):
        self.send({"jsonrpc": "2.0", "id": request["id"], "result": result or {}})

    def refuse(self, request, message):
        self.send({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32000, "message": message}})

    def _read(self):
        for line in self.process.stdout:
            if not line.startswith((b"{", b"[")):
                self.strays.append(line)
                continue
            message = json.loads(line)
            if isinstance(message, list):
                self.others.put(message)
            elif message.get("method") == EMIT_EVENT:
                self.events.put(message)
            elif message.get("method") == COMMIT_ARTIFACT:
                name, media_type = message["params"]["name"], message["params"]["mediaType"]
                data = self.artifacts[name] = base64.b64decode(message["params"]["data"])
                digest = hashlib.sha256(data).hexdigest()
                self.confirm(message, {"name": name, "mediaType": media_type, "size": len(data), "sha256": digest})
            elif future := self._waiting.pop(message.get("id"), None):
                future.set_result(message)
            else:
                self.others.put(message)
        for future in self._waiting.copy().values():
            future.set_exception(EOFError("the plugin ended"))

    def _read_log(self):
        for line in self.process.stderr:
            self.log += line.decode(errors="replace")
