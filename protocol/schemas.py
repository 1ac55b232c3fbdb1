"""JSON Schema checks that fetch nothing and keep the checked values out of their messages."""

import re
from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import islice
from operator import getitem
from typing import Any

import jsonschema_rs

from .codec import parse_json
from .errors import Code, Refusal

_MOST_REFERENCES = 5000  # Compiling takes time in the square of their number.
_MOST_VISITS = 2000
_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)"')
_BRANCHING = re.compile(rb'"(?:anyOf|oneOf)"')
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "propertyNames"}
_ON_CHILDREN = {
    "additionalItems",
    "additionalProperties",
    "contains",
    "items",
    "prefixItems",
    "unevaluatedItems",
    "unevaluatedProperties",
}


@lru_cache(maxsize=4096)
def compile_schema(schema: bytes) -> Any:
    """A validator in the schema's own dialect. The linear regex engine is used unless a pattern needs look-around."""
    if len(_REFERENCE.findall(schema)) > _MOST_REFERENCES:
        raise Refusal(Code.CONTRACT_INVALID, f"Its schema has more than {_MOST_REFERENCES:,} references.")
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
    if _cheap_to_explain(schema, value):
        try:
            validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            place = "/".join(map(str, error.instance_path))
            return f"{f'at /{place}, ' if place else ''}{error.message}"[:500]
    return "the value does not match"


def _validator(schema: Any, patterns: Any) -> Any:
    return jsonschema_rs.validator_for(schema, offline=True, mask="the value", pattern_options=patterns)


def _cheap_to_explain(schema: bytes, value: Any) -> bool:
    """A verdict is quick. An explanation tries every branch, and references can make those exponentially many."""
    if not (_REFERENCE.search(schema) and _BRANCHING.search(schema)):
        return True
    root = parse_json(schema)
    visits = [(root, value)]
    try:
        for part, instance in visits:
            visits += islice(_applied(root, part, instance), _MOST_VISITS)
            if len(visits) > _MOST_VISITS:
                return False
    except (LookupError, TypeError, AttributeError):  # A reference that is not a plain pointer could lead anywhere.
        return False
    return True


def _applied(root: Any, part: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each subschema that this part may apply directly, with the value that it would apply it to."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if isinstance(part, list):
        yield from ((member, value) for member in part)
    for keyword, inner in part.items() if isinstance(part, dict) else ():
        if keyword in _IN_PLACE:
            yield inner, value
        elif keyword in _ON_CHILDREN:
            yield from ((inner, child) for child in children)
        elif keyword == "properties" and isinstance(value, dict):
            yield from ((inner[name], value[name]) for name in inner if name in value)
        elif keyword == "patternProperties":
            yield from ((member, child) for member in inner.values() for child in children)
        elif keyword in ("dependentSchemas", "dependencies"):
            yield list(inner.values()), value
        elif keyword == "$ref" and (inner == "#" or inner.startswith("#/")) and not re.search("[%~]", inner):
            yield reduce(getitem, inner.split("/")[1:], root), value
        elif keyword in ("$ref", "$dynamicRef", "$recursiveRef") or (keyword in ("$id", "id") and part is not root):
            raise LookupError(keyword)
