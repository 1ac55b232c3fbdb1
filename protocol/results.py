"""The checks on a tool's result. The device runs them, and the hub runs them again at settlement."""

from collections.abc import Sequence
from typing import Any

from .calls import Artifact
from .codec import Json, convert
from .contracts import Contract
from .digests import digest_bytes
from .errors import Code, Refusal
from .provider import META_KEY, ArtifactDeclaration, ArtifactRef, ResultExtras
from .schemas import mismatch

_NO_EXTRAS = ResultExtras()


def reference(artifact: Artifact) -> ArtifactRef:
    return ArtifactRef(artifact.name, artifact.media_type, len(artifact.data), digest_bytes(artifact.data))


def needs_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def extras_of(result: Json) -> ResultExtras:
    extras = (result.get("_meta") or {}).get(META_KEY)
    return _NO_EXTRAS if extras is None else convert(extras, ResultExtras, Code.RESULT_INVALID)


def check_size(size: int, limit: int) -> None:
    """`size` counts the result and its artifacts."""
    if size > limit:
        raise Refusal(Code.RESULT_TOO_LARGE, f"The tool did run, but its result is past max_result_bytes ({limit}).")


def check_shape(result: Any) -> Json:
    """Refuses what is no MCP tool result."""
    if not isinstance(result, dict) or not isinstance(result.get("_meta") or {}, dict):
        raise _invalid("it is not a tool result")
    content = result.get("content", [])
    if not isinstance(content, list) or not all(isinstance(part, dict) and "type" in part for part in content):
        raise _invalid("its content is not a list of content blocks")
    if needs_input(result) and not isinstance(result.get("requestState") or "", str):
        raise _invalid("its requestState is not a string")
    return result


def check_success(contract: Contract, result: Json, committed: Sequence[Artifact]) -> None:
    """Refuses a successful result that breaks its output schema, or whose artifacts are not as declared."""
    if needs_input(result):
        if committed:
            raise _invalid("it committed artifacts before it had finished")
        return
    if contract.checks_output:
        if "structuredContent" not in result:
            raise _invalid("it has an output schema and gave no structured content")
        if reason := mismatch(bytes(contract.output_schema), result["structuredContent"]):
            raise _invalid(f"it breaks the output schema: {reason}")
    returned = extras_of(result).artifacts
    if returned or committed or contract.extras.artifacts:
        _check_artifacts(contract, result.get("structuredContent"), returned, committed)


def _check_artifacts(
    contract: Contract, structured: Any, returned: Sequence[ArtifactRef], committed: Sequence[Artifact]
) -> None:
    due = {declared.name: declared for declared in contract.extras.artifacts if _is_due(declared, structured)}
    if sorted(due) != sorted(artifact.name for artifact in committed):
        raise _invalid("the artifacts that it committed are not those that it declares")
    if len(returned) != len(committed) or set(returned) != set(map(reference, committed)):
        raise _invalid("the artifacts that it returned are not those that it committed")
    for artifact in committed:
        declared = due[artifact.name]
        if declared.media_type not in (None, artifact.media_type):
            raise _invalid(f"the artifact {artifact.name} is not of its declared type")
        if declared.observation and _image_type(artifact.data) != artifact.media_type:
            raise _invalid(f"the observation {artifact.name} is not the image that it claims to be")


def _is_due(declared: ArtifactDeclaration, structured: Any) -> bool:
    when = declared.when
    return when is None or (isinstance(structured, dict) and structured.get(when.field, ...) == when.equals)


def _image_type(data: bytes) -> str | None:
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if data.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    return "image/webp" if data.startswith(b"RIFF") and data[8:12] == b"WEBP" else None


def _invalid(reason: str) -> Refusal:
    return Refusal(Code.RESULT_INVALID, f"The tool did run, but its result is unusable: {reason}.")
