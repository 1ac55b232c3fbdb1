"""Who is asking for an owner's operation, and the table of those operations."""

from dataclasses import dataclass

from gatepost.daemon.operations import Operations

from .hub import Hub


@dataclass(frozen=True)
class Caller:
    hub: Hub
    owner: str
    device: str | None
    """The id of the one device that the caller may see and act on, or None for all of the owner's."""
    who: str
    """How a fact names the caller."""


OWNER: Operations[Caller] = Operations()
