"""A request for a named operation, as it crosses an admin socket or the link."""

from functools import cache
from typing import Any, TypeVar

from .codec import Codec, Message, to_json

T = TypeVar("T")


class Request(Message, frozen=True):
    """The base of each operation's arguments. The class's name is the operation's."""


class Order(Message, frozen=True):
    operation: str
    body: bytes

    @classmethod
    def of(cls, request: Request) -> "Order":
        return cls(type(request).__name__, to_json(request))


@cache
def codec_of(kind: Any) -> Codec[Any]:
    return Codec(kind)


def read(kind: type[T], data: bytes) -> T:
    """Strictly decodes a request, an answer, or anything else that we wrote as JSON."""
    value: T = codec_of(kind).decode(data)  # type: ignore[arg-type]
    return value
