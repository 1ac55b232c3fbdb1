"""Arguments that a schema marks with `x-mcp-header`, which a modern client repeats in `Mcp-Param-*` headers.

A proxy may route or filter by those headers, so a call whose headers and body disagree is refused.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .codec import Json, parse_json
from .mcp_requests import Fields, header_text, mismatch

_Mirror = tuple[tuple[str, ...], bytes]

_KEYWORD = "x-mcp-header"
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check_mirrors(input_schema: bytes, arguments: Json, fields: Fields) -> None:
    for path, name in _mirrors(input_schema):
        value: Any = arguments
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        if not _agree(value, header_text(fields, name)):
            raise mismatch(name)


def _agree(value: Any, text: str | None) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, int | float | Decimal):
        return bool(text and _NUMBER.fullmatch(text) and Decimal(text) == Decimal(str(value)))
    return text == (value if isinstance(value, str) else None)


@lru_cache(maxsize=4096)
def _mirrors(input_schema: bytes) -> tuple[_Mirror, ...]:
    return tuple(_walk(parse_json(input_schema), ()))


def _walk(schema: Json, path: tuple[str, ...]) -> Iterator[_Mirror]:
    """The mark counts only where a chain of `properties` leads to it."""
    properties = schema.get("properties")
    for key, child in properties.items() if isinstance(properties, dict) else ():
        if isinstance(child, dict):
            if isinstance(name := child.get(_KEYWORD), str) and _TOKEN.fullmatch(name):
                yield (*path, key), b"mcp-param-" + name.lower().encode()
            yield from _walk(child, (*path, key))
