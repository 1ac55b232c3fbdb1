"""Turns what a provider answered into the call's `Reply`. The provider's words go only into its result."""

from collections.abc import Callable

import msgspec

from gatepost.daemon.settings import Settings
from gatepost.protocol import mcp
from gatepost.protocol.calls import Artifact, Reply
from gatepost.protocol.codec import Json, convert, parse_json, to_json
from gatepost.protocol.contracts import Contract
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Progress
from gatepost.protocol.provider import META_KEY, ArtifactCommit, ArtifactRef
from gatepost.protocol.results import check_shape, check_size, check_success, extras_of, reference
from gatepost.protocol.states import Event

from ..masking import Masker
from ..sandbox import explain_denial
from .peer import Answer
from .records import Record

_LONGEST_MESSAGE = 1000
_FAULTS = {
    Code.UNCERTAIN: "The plugin ended, or its connection broke, before it answered.",
    Code.RESULT_INVALID: "The tool did run, but its answer is not valid JSON-RPC.",
    Code.RESULT_TOO_LARGE: "The answer is past max_result_bytes.",
}


class Underway:
    """A call that awaits its answer, with the artifacts that it has committed."""

    __slots__ = ("altered", "artifacts", "contract", "id", "on_progress", "size")

    def __init__(self, call_id: str, contract: Contract, on_progress: Callable[[Progress], None] | None) -> None:
        self.id, self.contract, self.on_progress = call_id, contract, on_progress
        self.artifacts: tuple[Artifact, ...] = ()
        self.altered: dict[ArtifactRef, ArtifactRef] = {}
        """The references that masking changed."""
        self.size = 0

    def commit(self, commit: ArtifactCommit, masker: Masker, limit: int) -> ArtifactRef:
        if commit.name not in (declared.name for declared in self.contract.extras.artifacts):
            raise Refusal(Code.NOT_PERMITTED, "The tool's contract declares no artifact of that name.")
        if any(artifact.name == commit.name for artifact in self.artifacts):
            raise Refusal(Code.CONFLICT, "That artifact is already committed.")
        stream = masker.stream()
        media_type, hidden = masker.mask(commit.media_type)
        artifact = Artifact(commit.name, media_type, stream.feed(commit.data) + stream.flush())
        self.size += len(artifact.data)
        check_size(self.size, limit)
        self.artifacts += (artifact,)
        if stream.masked or hidden:
            self.altered[reference(Artifact(commit.name, media_type, commit.data))] = reference(artifact)
        return reference(artifact)


def reply_to(answer: Answer, call: Underway, record: Record, masker: Masker, settings: Settings) -> Reply:
    try:
        if answer.fault is Code.RESULT_TOO_LARGE:
            check_size(settings.max_result_bytes + 1, settings.max_result_bytes)
        if answer.error or answer.status:
            text, masked = describe_error(answer, masker, settings)
            result = {"content": [{"type": "text", "text": text}], "isError": True}
            return _failure(answer.fault or Code.TOOL_ERROR, result, masked, record, settings)
        if answer.fault:
            return Reply(_outcome(answer.fault), answer.fault, _FAULTS[answer.fault])
        return _reply_with(answer.result, call, record, masker, settings)
    except Refusal as refusal:
        return Reply(Event.FAILED, refusal.code, refusal.message.replace("\0", "")[:_LONGEST_MESSAGE])


def describe_error(answer: Answer, masker: Masker, settings: Settings) -> tuple[str, bool]:
    """The text of an answer that has no result, and whether it was masked."""
    status = f"The server answered with HTTP {answer.status}. " if answer.status else ""
    try:
        value, masked = masker.mask(parse_json(answer.error, settings.max_json_depth))
        error = convert(value, mcp.ErrorBody)
    except Refusal:
        return status.strip() or _FAULTS[answer.fault or Code.RESULT_INVALID], False
    data = f"\n{to_json(error.data).decode()}" if error.data else ""
    return f"{status}{error.message} (JSON-RPC error {error.code}){data}", masked


def _reply_with(data: bytes, call: Underway, record: Record, masker: Masker, settings: Settings) -> Reply:
    if len(data) > settings.max_result_bytes:  # Parsing takes many times its size. Only spaces and escapes will shrink.
        check_size(len(data) - 5 * data.count(b"\\") - sum(map(data.count, b" \t\r\n")), settings.max_result_bytes)
    try:
        value, masked = masker.mask(parse_json(data, settings.max_json_depth))
    except Refusal as refusal:
        reason = "is nested past max_json_depth" if refusal.code is Code.TOO_LARGE else "is not valid JSON"
        raise Refusal(Code.RESULT_INVALID, f"The tool did run, but its result {reason}.") from None
    result = check_shape(value)
    try:
        extras = extras_of(result)
    except Refusal:
        raise Refusal(Code.RESULT_INVALID, "The tool did run, but its _meta.gatepost is malformed.") from None
    if extras.execution_state != "completed":
        code = Code.UNCERTAIN if extras.execution_state == "unknown" else Code.NOT_STARTED
        return _failure(code, result, masked, record, settings)
    if result.get("isError"):
        return _failure(Code.TOOL_ERROR, result, masked, record, settings)
    if call.altered:
        returned = [call.altered.get(artifact, artifact) for artifact in extras.artifacts]
        result["_meta"] = (result.get("_meta") or {}) | {META_KEY: {"artifacts": msgspec.to_builtins(returned)}}
    encoded = to_json(result)
    check_size(len(encoded) + call.size, settings.max_result_bytes)
    try:
        check_success(call.contract, result, call.artifacts)
    except Refusal as refusal:  # Its explanation quotes the result's keys, and a message is kept even for a read.
        explained = {"content": [{"type": "text", "text": refusal.message}], "isError": True}
        message = "The tool did run, but its result breaks its output schema or its declared artifacts."
        return Reply(Event.FAILED, refusal.code, message, to_json(explained), masked=masked)
    return Reply(Event.SUCCEEDED, None, None, encoded, call.artifacts, masked or bool(call.altered))


def _failure(code: Code, result: Json, masked: bool, record: Record, settings: Settings) -> Reply:
    content = result.get("content", [])
    said = "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    if remedy := advice(said, record):
        content = [*content, {"type": "text", "text": remedy}]
    encoded = to_json(result | {"content": content, "isError": True})
    if code is Code.UNCERTAIN and len(encoded) > settings.max_result_bytes:
        return Reply(Event.INTERRUPTED, code)
    check_size(len(encoded), settings.max_result_bytes)
    return Reply(_outcome(code), code, None, encoded, masked=masked)


def advice(said: str, record: Record) -> str | None:
    """The remedy, if a provider's complaint looks like the sandbox's doing."""
    remedy = explain_denial(said, record.grants)
    return remedy and remedy.replace(" NAME ", f" {record.name} ")


def _outcome(code: Code) -> Event:
    return Event.INTERRUPTED if code is Code.UNCERTAIN else Event.FAILED
