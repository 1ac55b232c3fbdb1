"""JSON Schema checks that fetch nothing and keep the checked values out of their messages."""

from functools import lru_cache
from typing import Any

import jsonschema_rs

from .codec import parse_json
from .errors import Code, Refusal

_EXPLAINED_DEPTH = 8  # Explaining a mismatch is exponential in the depth of nested `anyOf`; finding one is not.


@lru_cache(maxsize=4096)
def compile_schema(schema: bytes) -> Any:
    """A validator in the schema's own dialect. The linear regex engine is used unless a pattern needs look-around."""
    try:
        value = parse_json(schema)
        try:
            return _validator(value, jsonschema_rs.RegexOptions())
        except jsonschema_rs.ValidationError:
            return _validator(value, jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000))
    except (ValueError, jsonschema_rs.ReferencingError, Refusal) as error:
        reason = getattr(error, "message", str(error))
        raise Refusal(Code.CONTRACT_INVALID, f"Its schema is not valid: {reason[:300]}") from None


def mismatch(schema: bytes, value: Any) -> str | None:
    """Where and why the value breaks the schema, or None if it fits."""
    validator = compile_schema(schema)
    if validator.is_valid(value):
        return None
    if _depth(value, _EXPLAINED_DEPTH) < _EXPLAINED_DEPTH:
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            place = "/".join(map(str, error.instance_path))
            return f"{f'at /{place}, ' if place else ''}{error.message}"[:500]
    return "the value does not match"


def _validator(schema: Any, patterns: Any) -> Any:
    return jsonschema_rs.validator_for(schema, offline=True, mask="the value", pattern_options=patterns)


def _depth(value: Any, limit: int) -> int:
    if not limit or not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max((_depth(child, limit - 1) for child in children), default=0)
