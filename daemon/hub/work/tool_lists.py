"""Frozen tool lists. Each is stored once, under its digest, so a pod's copy can never go stale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from gatepost.protocol.calls import ToolIdentity
from gatepost.protocol.codec import canonical
from gatepost.protocol.digests import digest_bytes

from ..authority import Served
from ..database import Executor, load_queries
from ..drafts import Pin

SQL = load_queries(__file__)
K = TypeVar("K")

_REMEMBERED = 32


@dataclass(frozen=True, slots=True)
class ToolList:
    digest: str
    encoded: bytes
    pins: dict[str, Pin]

    @property
    def tools(self) -> Any:
        """For an answer, in which it is not encoded again."""
        return msgspec.Raw(self.encoded)


class _Entry(msgspec.Struct):
    name: str
    identity: ToolIdentity
    release: str


_by_digest: dict[str, ToolList] = {}
_by_pins: dict[tuple[tuple[str, Pin], ...], ToolList] = {}


def freeze(usable: Iterable[Served]) -> ToolList:
    """What a model is shown, which leaves out user-only tools."""
    shown = sorted((served for served in usable if not served.contract.extras.user_only), key=lambda tool: tool.name)
    pins = tuple((served.name, (served.authority.tool, served.authority.release)) for served in shown)
    if known := _by_pins.get(pins):
        return known
    encoded = canonical([_entry(served) for served in shown])
    return _remember(_by_pins, pins, ToolList(digest_bytes(encoded), encoded, dict(pins)))


async def keep_tools(tx: Executor, tools: ToolList) -> None:
    """Stores the list, and holds off its pruning until the transaction ends."""
    digest = tools.digest
    while not (await tx.row(SQL.hold, digest=digest) or await tx.run(SQL.keep, digest=digest, tools=tools.encoded)):
        pass  # Another transaction stored it meanwhile.


async def load_tools(db: Executor, digest: str) -> ToolList:
    if known := _by_digest.get(digest):
        return known
    [(encoded,)] = await db.rows(SQL.load, digest=digest)
    pins = {entry.name: (entry.identity, entry.release) for entry in msgspec.json.decode(encoded, type=list[_Entry])}
    return _remember(_by_digest, digest, ToolList(digest, encoded, pins))


def _entry(served: Served) -> dict[str, Any]:
    authority = served.authority
    return served.contract.definition(served.name) | {"identity": authority.tool, "release": authority.release}


def _remember(memory: dict[K, ToolList], key: K, tools: ToolList) -> ToolList:
    if len(memory) >= _REMEMBERED:
        del memory[next(iter(memory))]
    memory[key] = tools
    return tools
