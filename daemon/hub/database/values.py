"""How Python values cross to PostgreSQL and back. The SQL's casts decide each parameter's type."""

from collections.abc import Iterable
from typing import Any

import msgspec
from psycopg import adapters, postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from psycopg.types.numeric import NumericBinaryLoader
from psycopg.types.string import TextBinaryLoader

from gatepost.protocol.errors import Code, Refusal

BYTEA = postgres.types["bytea"].oid


class _NumericAsFloat(Loader):
    format = Format.BINARY
    _exact = NumericBinaryLoader(postgres.types["numeric"].oid)

    def load(self, data: Buffer) -> float:
        return float(self._exact.load(data))


LOADERS = AdaptersMap(adapters)
LOADERS.register_loader("numeric", _NumericAsFloat)
LOADERS.register_loader(0, TextBinaryLoader)  # A type that psycopg has never heard of is one of the schema's enums.
set_json_loads(msgspec.json.decode, LOADERS)


def as_text(value: Any) -> bytes:
    """A value in PostgreSQL's text format. Bytes are taken to be that already, as encoded JSON is."""
    if not isinstance(value, bytes):
        try:
            value = _literal(value).encode()
        except UnicodeEncodeError:
            raise Refusal(Code.INVALID_REQUEST, "A text value is not valid Unicode.") from None
    if b"\0" in value:
        raise Refusal(Code.INVALID_REQUEST, "A text value holds a NUL character.")
    text: bytes = value
    return text


def _literal(value: Any) -> str:
    if isinstance(value, str | int | float) or hasattr(value, "isoformat"):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset):
        return _array(value)
    raise TypeError(f"A {type(value).__name__} cannot be a query's parameter.")


def _array(items: Iterable[Any]) -> str:
    return "{" + ",".join(map(_element, items)) + "}"


def _element(item: Any) -> str:
    if item is None:
        return "NULL"
    if isinstance(item, bytes):
        return f'"\\\\x{item.hex()}"'
    return '"' + _literal(item).replace("\\", "\\\\").replace('"', '\\"') + '"'
