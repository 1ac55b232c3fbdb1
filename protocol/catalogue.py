"""What a device tells its hub about its plugins: contracts, revisions and health, but no path, command or secret."""

import re
from typing import Annotated, Literal

import msgspec

from .codec import Message
from .contracts import Contract
from .digests import digest_bytes
from .errors import Code
from .provider import Label

Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8,64}\Z")]
Revision = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
PluginName = Annotated[str, msgspec.Meta(pattern=r"\A(?!.*__)[A-Za-z0-9][A-Za-z0-9_-]{0,31}(?<!_)\Z")]
"""No doubled or final underscore, so that `PLUGIN__TOOL` reads one way."""

_LONGEST_NAME = 64
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class Withheld(Message, frozen=True):
    """Why agents cannot call a tool: `contract_changed` (new, altered or gone) or `contract_invalid`."""

    code: Code
    reason: str
    offered: Contract | None = None


class Tool(Message, frozen=True):
    name: Label
    accepted: Contract | None
    marked_read: bool = False
    """The accepted contract gives no `readOnlyHint`, and the owner said on the device that it only reads."""
    withheld: Withheld | None = None

    @property
    def write(self) -> bool:
        return not (self.accepted and (self.accepted.hints.read_only_hint or self.marked_read))


class Reach(Message, frozen=True):
    """A connection's grants, as counts: the paths come from its command line, which stays on the device."""

    sandboxed: bool
    network: bool
    read: int
    write: int
    devices: int
    local: bool
    """The sandbox denies the network, host sockets and hardware, so a write can change only granted folders."""


class Connection(Message, frozen=True):
    id: Id
    name: PluginName
    installation: Id
    release: Id
    version: Label
    source: Literal["builtin", "bundle", "command", "url"]
    kind: Label | None
    """Which built-in it is."""
    runtime_revision: Revision
    connection_revision: Revision
    credential_version: Revision
    reach: Reach
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] | None
    """Seconds that a call may take, where that differs from the hub's `call_deadline`."""
    state: Literal["starting", "ready", "failed", "stopped"]
    blocker: Code | None
    tools: tuple[Tool, ...]


def exposed_name(tool: str, plugin: str | None = None) -> str:
    """A name that every client accepts. One that had to change ends in a digest, so it is stable and distinct."""
    name = f"{plugin}__{tool}" if plugin else tool
    safe = _UNSAFE.sub("_", name)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 9]}_{digest_bytes(name.encode())[:8]}"
