"""One conversation with one provider process, or one HTTP server. All that it hears is masked here."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from gatepost.daemon.actors.mailbox import Signal
from gatepost.daemon.settings import Settings
from gatepost.protocol import mcp
from gatepost.protocol.calls import Body, Reply
from gatepost.protocol.codec import Json, convert, parse_json
from gatepost.protocol.contracts import Contract
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Progress
from gatepost.protocol.provider import (
    COMMIT_ARTIFACT,
    EMIT_EVENT,
    META_KEY,
    ArtifactCommit,
    CallContext,
    InboundEvent,
    Package,
)

from ..bundles import Evidence
from ..masking import Masker
from .http import mirrored_headers
from .logbook import Logbook
from .peer import Answer, Guard, Peer
from .records import Era, Record
from .replies import Underway, describe_error, reply_to

T = TypeVar("T")

_LONGEST_NOTE = 1000


@dataclass(frozen=True)
class Hooks:
    """What a session reports to whoever opened it."""

    logbook: Logbook
    tools_changed: Callable[[], None]
    emit: Callable[[InboundEvent], Awaitable[None]]


class _Report(msgspec.Struct, rename="camel"):
    progress_token: str
    progress: float
    total: float | None = None
    message: str | None = None


class Session:
    peer: Peer

    def __init__(self, record: Record, secrets: Mapping[str, str], settings: Settings, hooks: Hooks) -> None:
        self.record, self.settings, self.hooks = record, settings, hooks
        self.revisions = record.revisions
        self.masker = Masker(value for name, value in secrets.items() if name not in record.unmasked)
        self.pid: int | None = None
        self.evidence: Evidence | None = None
        self.modern = False
        self.era: Era | None = None
        """Where the next handshake should start."""
        self.version: str | None = None
        self.has_tools = True
        self._package = Package(record.name, record.version, record.release)
        self._calls: dict[str, Underway] = {}
        self._idle = Signal()

    async def call(
        self, call_id: str, contract: Contract, body: Body, guard: Guard, on_progress: Callable[[Progress], None]
    ) -> Reply:
        token = os.urandom(16).hex()
        meta: Json = {META_KEY: CallContext(call_id, token, self._package, body.idempotency_key)}
        params: Json = {"name": contract.name, "arguments": body.arguments, "_meta": meta}
        headers = None
        if body.traceparent:
            meta["traceparent"] = body.traceparent
        if body.progress:
            meta["progressToken"] = token
        if self.modern:
            meta |= envelope(body.client_capabilities)
            if body.round and body.round.responses is not None:
                params["inputResponses"] = body.round.responses
            if body.round and body.round.state is not None:
                params["requestState"] = body.round.state
            if self.record.url and b"x-mcp-header" in (schema := bytes(contract.input_schema)):
                headers = mirrored_headers(parse_json(schema), body.arguments)
        self._calls[token] = underway = Underway(call_id, contract, on_progress if body.progress else None)
        try:
            answer = await self.peer.request("tools/call", params, guard, headers)
        finally:
            del self._calls[token]
            if not self._calls:
                self._idle.fire()
        return reply_to(answer, underway, self.record, self.masker, self.settings)

    async def drain(self) -> None:
        while self._calls:
            await self._idle.upcoming.wait()

    async def ask(self, method: str, params: Json, guard: Guard | None = None) -> Answer:
        return await self.peer.request(method, params | {"_meta": envelope(None)} if self.modern else params, guard)

    def read(self, data: bytes, kind: type[T], code: Code) -> T:
        """Parses, masks and types something that the provider said."""
        try:
            return convert(self.masker.mask(parse_json(data, self.settings.max_json_depth))[0], kind)
        except Refusal as refusal:
            raise Refusal(code, refusal.message) from None

    def complaint(self, answer: Answer) -> str:
        """Why an answer has no result, partly in the provider's words."""
        return describe_error(answer, self.masker, self.settings)[0][:_LONGEST_NOTE]

    def notified(self, method: str, params: bytes) -> None:
        with suppress(Refusal):
            if method == "notifications/progress":
                report = self.read(params, _Report, Code.PROTOCOL)
                if (call := self._calls.get(report.progress_token)) and call.on_progress:
                    message = report.message and report.message[:_LONGEST_NOTE]
                    call.on_progress(Progress(call.id, report.progress, report.total, message))
            elif method == "notifications/tools/list_changed":
                self.hooks.tools_changed()
            elif method == "notifications/message":
                self.hooks.logbook.note(f"Logged: {self._excerpt(params)}")

    async def asked(self, method: str, params: bytes) -> Json:
        try:
            if method == COMMIT_ARTIFACT:
                return self._commit(convert(parse_json(params), ArtifactCommit))
            if method == EMIT_EVENT:
                if len(params) > (limit := self.settings.max_webhook_bytes):
                    raise Refusal(Code.TOO_LARGE, f"The event is past max_webhook_bytes ({limit}).")
                await self.hooks.emit(self.read(params, InboundEvent, Code.INVALID_REQUEST))
            elif method != "ping":
                raise mcp.RpcError(mcp.RpcCode.METHOD_NOT_FOUND, "Gatepost offers a server no such method.")
        except Refusal as refusal:
            kind = mcp.RpcCode.INVALID_PARAMS if refusal.code.status < 429 else mcp.RpcCode.INTERNAL_ERROR
            raise mcp.RpcError(kind, refusal.message, {"code": refusal.code}) from None
        return {}

    def overheard(self, line: bytes) -> None:
        self.hooks.logbook.note(f"Skipped output that is no MCP message: {self._excerpt(line)}")

    def _commit(self, commit: ArtifactCommit) -> Json:
        if not (call := self._calls.get(commit.token)):
            raise Refusal(Code.NOT_PERMITTED, "The token is not that of a call under way.")
        return dict(msgspec.to_builtins(call.commit(commit, self.masker, self.settings.max_result_bytes)))

    def _excerpt(self, data: bytes) -> str:
        stream = self.masker.stream()
        return (stream.feed(data[:_LONGEST_NOTE]) + stream.flush()).decode(errors="replace")


def envelope(capabilities: Json | None) -> Json:
    """What each modern request carries. Roots are never offered: a server might take them for its allowed folders."""
    offered = {name: value for name, value in (capabilities or {}).items() if name != "roots"}
    return {mcp.META_VERSION: mcp.MODERN, mcp.META_CAPABILITIES: offered, mcp.META_CLIENT: mcp.IMPLEMENTATION}
