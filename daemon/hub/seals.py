"""A message that the hub hands out as text, and that any of its pods can take back without having stored it."""

from typing import Generic, TypeVar

from gatepost.protocol.codec import Codec, from_text, to_text
from gatepost.protocol.errors import Refusal

from .keys import HubKeys

T = TypeVar("T")


class Seal(Generic[T]):
    def __init__(self, kind: type[T], prefix: str, purpose: str) -> None:
        self.prefix, self._purpose = prefix, purpose
        self._codec: Codec[T] = Codec(kind, binary=True)

    def make(self, keys: HubKeys, message: T) -> str:
        return self.prefix + to_text(keys.seal(self._purpose, self._codec.encode(message)))

    def open(self, keys: HubKeys, text: str) -> T | None:
        """None unless this hub made it, for this purpose."""
        if not text.startswith(self.prefix):
            return None
        try:
            return self._codec.decode(keys.unseal(self._purpose, from_text(text.removeprefix(self.prefix))))
        except Refusal:
            return None
