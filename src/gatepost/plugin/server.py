"""The MCP server behind a plugin, for clients of both eras.

The main thread only reads lines. Each request is answered from a pool thread, which runs a sync function itself and
waits for an async one on the loop. No era is remembered: a request that names its protocol version in `_meta` gets a
modern answer, and any other a legacy one.
"""

import inspect
import os
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

import msgspec

from gatepost.protocol.codec import MALFORMED, Json
from gatepost.protocol.provider import (
    DELIVER_WEBHOOK,
    META_KEY,
    ONLINE,
    REGISTER_WEBHOOK,
    CallContext,
    ResultExtras,
    WebhookDelivery,
    WebhookReading,
    WebhookRegistration,
)

from .configuration import Configuration
from .context import Context
from .errors import OutcomeUnknown, ToolError
from .loop import Backend, Loop
from .tool import Content, Function, Tool
from .wire import Envelope, RequestId, Wire, body_as

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
_THREADS = 512  # Above the calls that a device may have in flight, so that none waits for another.
_DRAIN_SECONDS = 5
_LONGEST_BACK_OFF = 60


@dataclass
class Offer:
    """All that a plugin serves."""

    name: str
    version: str
    backend: Backend
    tools: dict[str, Tool] = field(default_factory=dict)
    handlers: dict[str, Function] = field(default_factory=dict)
    tasks: list[Function] = field(default_factory=list)


class _Meta(msgspec.Struct):
    version: str | None = msgspec.field(default=None, name="io.modelcontextprotocol/protocolVersion")
    progress_token: RequestId | None = msgspec.field(default=None, name="progressToken")
    call: CallContext | None = msgspec.field(default=None, name=META_KEY)


class _Params(msgspec.Struct, rename="camel"):
    """The parameters that we use, of all MCP methods."""

    meta: _Meta = msgspec.field(default_factory=_Meta, name="_meta")
    name: str = ""
    arguments: msgspec.Raw = msgspec.Raw(b"{}")
    protocol_version: str = ""
    request_id: RequestId | None = None


class _Fault(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, **more: Any) -> None:
        self.body = {"code": code, "message": message, **more}


@dataclass
class _Read:
    """A read under way, which its caller may cancel."""

    context: Context
    task: Future[Any] | None = None

    def cancel(self) -> None:
        self.context.cancelled = True
        if self.task:
            self.task.cancel()


_decode_line = msgspec.json.Decoder(Envelope | list[Envelope]).decode
_decode_params = msgspec.json.Decoder(_Params | None).decode


class Server:
    def __init__(self, offer: Offer, wire: Wire, configuration: Configuration) -> None:
        self._offer = offer
        self._wire = wire
        self._configuration = configuration
        self._pool = ThreadPoolExecutor(_THREADS)
        self._loop = Loop(offer.backend)
        self._reads: dict[RequestId | None, _Read] = {}
        self._unstarted = list(offer.tasks)
        self._catching_up = threading.Lock()

    def serve(self) -> NoReturn:
        try:
            for line in self._wire.lines():
                self._receive(line)
            drain = threading.Thread(target=self._pool.shutdown)
            drain.start()
            drain.join(_DRAIN_SECONDS)
        except KeyboardInterrupt:
            pass
        sys.stderr.flush()
        os._exit(0)  # A normal exit would wait for every thread, and a function may never return.

    def _receive(self, line: bytes) -> None:
        try:
            message = _decode_line(line)
        except MALFORMED as error:
            if line.strip():
                code = -32600 if isinstance(error, msgspec.ValidationError) else -32700
                self._wire.send(_error(None, _Fault(code, f"The message is malformed: {error}.")))
            return
        if isinstance(message, list):
            if jobs := [job for job in map(self._accept, message) if job]:
                self._pool.submit(self._answer_batch, jobs)
        elif job := self._accept(message):
            self._pool.submit(self._answer, job)

    def _accept(self, message: Envelope) -> Function | None:
        """Does what must follow the order of the lines. For a request, gives the job that makes its response."""
        if message.method is None:
            self._wire.deliver(message)
            return None
        try:
            params = _decode_params(message.params) or _Params()
        except MALFORMED as error:
            fault = _Fault(-32602, f"The parameters are malformed: {error}.")
            return None if message.id is None else partial(_error, message.id, fault)
        if message.method in ("tools/list", ONLINE):  # By now the handshake is over, in either era.
            while self._unstarted:
                threading.Thread(target=self._supervise, args=[self._unstarted.pop()], daemon=True).start()
        if message.id is None:
            if message.method == ONLINE and ONLINE in self._offer.handlers:
                self._pool.submit(self._catch_up)
            elif message.method == "notifications/cancelled" and (read := self._reads.get(params.request_id)):
                read.cancel()
            return None
        if message.method == "tools/call" and (tool := self._offer.tools.get(params.name)):
            meta = params.meta
            context = Context(self._wire, self._configuration, meta.call, meta.progress_token, tool.extras.marker)
            if tool.read_only:  # A write is never interrupted, and its late answer still settles it.
                self._reads[message.id] = _Read(context)
            return partial(self._respond, message, params, partial(self._call, tool, params, context, message.id))
        return partial(self._respond, message, params, partial(self._result, message, params))

    def _answer(self, job: Function) -> None:
        if response := job():
            self._wire.send(response)

    def _answer_batch(self, jobs: list[Function]) -> None:
        if responses := [response for job in jobs if (response := job())]:
            self._wire.send(responses)

    def _respond(self, request: Envelope, params: _Params, compute: Function) -> Json | None:
        version = params.meta.version
        try:
            if version not in (None, MODERN):
                data = {"requested": version, "supported": [MODERN, *LEGACY]}
                raise _Fault(-32022, "The protocol version is not supported.", data=data)
            result = compute()
            if version and request.method not in self._offer.handlers:
                result["resultType"] = "complete"
            response = {"jsonrpc": "2.0", "id": request.id, "result": result}
        except _Fault as fault:
            response = _error(request.id, fault)
        except (Exception, SystemExit) as error:
            response = _error(request.id, _Fault(-32603, _report(error)))
        read = self._reads.pop(request.id, None)
        return None if read and read.context.cancelled else response

    def _result(self, request: Envelope, params: _Params) -> Any:
        identity = {"name": self._offer.name, "version": self._offer.version}
        caching = {"ttlMs": 0, "cacheScope": "private"}
        handler = self._offer.handlers.get(request.method or "")
        match request.method:
            case "initialize":
                version = params.protocol_version if params.protocol_version in LEGACY else LEGACY[0]
                return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": identity}
            case "server/discover":
                meta = {"io.modelcontextprotocol/serverInfo": identity}
                return {"supportedVersions": [MODERN, *LEGACY], "capabilities": {"tools": {}}, "_meta": meta} | caching
            case "ping":
                return {}
            case "tools/list":
                return {"tools": self._listing} | (caching if params.meta.version else {})
            case "tools/call":
                raise _Fault(-32602, f"No tool is named {params.name!r}.")
            case method if handler and method == DELIVER_WEBHOOK:
                event = self._run(handler, body_as(msgspec.json.decode(request.params), WebhookDelivery))
                return msgspec.Raw(msgspec.json.encode(WebhookReading(event)))
            case method if handler and method == REGISTER_WEBHOOK:
                self._run(handler, body_as(msgspec.json.decode(request.params), WebhookRegistration))
                return {}
        raise _Fault(-32601, f"The {self._offer.name} plugin has no method {request.method}.")

    @cached_property
    def _listing(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode([tool.describe() for tool in self._offer.tools.values()]))

    def _call(self, tool: Tool, params: _Params, context: Context, request: RequestId) -> Json:
        extras = ResultExtras()
        try:
            bound = partial(tool.function, **tool.bind(params.arguments, context))
            result = tool.present(None if context.cancelled else self._run(bound, read=self._reads.get(request)))
        except (Exception, SystemExit) as error:
            if context.cancelled:
                return {}
            # Nobody knows how far a write got before an exception that its author did not expect.
            kind = type(error) if isinstance(error, ToolError) else ToolError if tool.read_only else OutcomeUnknown
            extras = ResultExtras(kind.state)
            result = {"content": Content(_report(error)).blocks, "isError": True}
        if context.artifacts or extras.execution_state != "completed":
            result["_meta"] = {META_KEY: ResultExtras(extras.execution_state, tuple(context.artifacts))}
        return result

    def _run(self, function: Function, *arguments: Any, read: _Read | None = None) -> Any:
        value = function(*arguments)
        if not inspect.isawaitable(value):
            return value
        task = self._loop.start(lambda: value)
        if read:
            read.task = task
            if read.context.cancelled:  # The notice came before there was a task to cancel.
                task.cancel()
        return task.result()

    def _catch_up(self) -> None:
        with self._catching_up:
            try:
                self._run(self._offer.handlers[ONLINE])
            except Exception as error:
                print(f"Catching up failed: {_report(error)}", file=sys.stderr)

    def _supervise(self, task: Function) -> None:
        pause = 0.5
        while True:
            started = time.monotonic()
            try:
                self._run(task)
                return
            except Exception as error:
                lasted = time.monotonic() - started
                pause = 1 if lasted > _LONGEST_BACK_OFF else min(pause * 2, _LONGEST_BACK_OFF)
                print(f"{task.__name__} starts again in {pause:g} s: {_report(error)}", file=sys.stderr)
            time.sleep(pause)


def _error(request: RequestId | None, fault: _Fault) -> Json:
    return {"jsonrpc": "2.0", "id": request, "error": fault.body}


def _report(error: BaseException) -> str:
    """The text for the caller. An unexpected exception also leaves its traceback in the plugin's log."""
    text = str(error)
    if not isinstance(error, ToolError):
        traceback.print_exception(error)
        text = f"{type(error).__name__}: {text}"
    return text.encode(errors="backslashreplace").decode()
