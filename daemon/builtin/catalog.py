"""The plugins that ship with Gatepost. The hub reads this too, so it imports nothing of the runner."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from gatepost.daemon.declarations import Setting
from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Refusal


class Builtin(Message, frozen=True):
    title: str
    description: str
    module: str
    network: bool
    settings: dict[str, Setting]


@cache
def catalog() -> Mapping[str, Builtin]:
    """Every built-in, by kind."""
    return msgspec.json.decode(Path(__file__).with_name("catalog.json").read_bytes(), type=dict[str, Builtin])


def builtin(kind: str) -> Builtin:
    if kind not in catalog():
        raise Refusal(Code.NOT_FOUND, f"No built-in is called {kind!r}.", f"Choose from {', '.join(catalog())}.")
    return catalog()[kind]
