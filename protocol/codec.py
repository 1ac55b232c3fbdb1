"""Strict encoding and decoding. Any bytes give a value or a `Refusal`.

msgspec keeps the last of two duplicate keys, which would let two readers of the same bytes see different values.
Our own messages are compact, so they are encoded again and compared. Other people's JSON may be spaced and
escaped freely, so there a dropped key shows as a lower count of colons.
"""

import base64
from decimal import Decimal
from typing import Any, Generic, TypeVar

import msgspec

from .errors import Code, Refusal

T = TypeVar("T")
Json = dict[str, Any]

MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeError, OverflowError)
"""All that msgspec raises for bad input."""


class Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every message that we define."""


class Tagged(Message, frozen=True, tag=True, tag_field="is"):
    """A message that travels in a union, under its class's name."""


def _exact(text: str) -> float | Decimal:
    """A float where that loses nothing, so that a provider gets the number that the caller wrote."""
    number = float(text)
    if len(text) <= 16 and "e" not in text and "E" not in text:  # With its point. A float holds any 15 digits.
        return number
    return number if (shortest := repr(number)) == text or Decimal(shortest) == Decimal(text) else Decimal(text)


to_json = msgspec.json.Encoder(decimal_format="number").encode
to_msgpack = msgspec.msgpack.Encoder().encode
canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
"""The one form that digests cover: compact JSON with sorted keys and exact numbers."""

_foreign = msgspec.json.Decoder(float_hook=_exact).decode


class Codec(Generic[T]):
    """Reads one of our own types, in JSON or MessagePack, from compact bytes with no duplicate key."""

    def __init__(self, kind: type[T] | Any, *, binary: bool = False) -> None:
        self.encode = to_msgpack if binary else to_json
        self._decode = (msgspec.msgpack.Decoder(kind) if binary else msgspec.json.Decoder(kind)).decode
        self._untyped = msgspec.msgpack.decode if binary else _foreign

    def decode(self, data: bytes) -> T:
        try:
            value: T = self._decode(data)
            # The second way is slower, and is for a sender that put a whole number in a float's field.
            same = self.encode(value) == data or self.encode(self._untyped(data)) == data
        except (*MALFORMED, ArithmeticError) as error:
            raise Refusal(Code.PROTOCOL, f"A message is malformed: {error}") from None
        if not same:
            raise Refusal(Code.PROTOCOL, "A message has a duplicate key, or is not compactly encoded.")
        return value


def parse_json(data: bytes, max_depth: int = 128) -> Any:
    """Reads other people's JSON with every value intact, refusing duplicate keys and deep nesting."""
    try:
        value = _foreign(data)
        _check_depth(value, max_depth)
        again = to_json(value)
    except RecursionError:
        raise _too_deep(max_depth) from None
    except (*MALFORMED, ArithmeticError) as error:
        raise Refusal(Code.INVALID_REQUEST, f"The JSON is malformed: {error}") from None
    if again != data and again.count(b":") != _colons(data):
        raise Refusal(Code.INVALID_REQUEST, "The JSON has a duplicate key.")
    return value


def convert(value: Any, kind: type[T], code: Code = Code.INVALID_REQUEST) -> T:
    """Gives parsed JSON a type."""
    try:
        return msgspec.convert(value, kind)
    except MALFORMED as error:
        raise Refusal(code, f"{error}.") from None


def _colons(data: bytes) -> int:
    """Those that are escaped count too, since encoding writes them out."""
    if b"\\" not in data or b"\\u003" not in data:
        return data.count(b":")
    escapes = data.replace(b"\\\\", b"")
    return data.count(b":") + escapes.count(b"\\u003a") + escapes.count(b"\\u003A")


def _check_depth(value: Any, limit: int) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        if not level:
            return
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise _too_deep(limit)


def _too_deep(limit: int) -> Refusal:
    return Refusal(Code.TOO_LARGE, f"The JSON is nested deeper than max_json_depth ({limit}).")


def to_text(data: bytes) -> str:
    """Unpadded URL-safe base 64, for what people paste."""
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def from_text(text: str) -> bytes:
    try:
        data = base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
    except ValueError:
        data = b""
    if to_text(data) != text:
        raise Refusal(Code.PROTOCOL, "The text is cut short or altered.")
    return data
