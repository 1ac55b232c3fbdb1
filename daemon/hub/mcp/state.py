"""What a pod remembers for MCP. No request depends on it, so any pod can serve any request."""

from collections import Counter

import msgspec
import trio

from gatepost.protocol.mcp import RequestId

CallKey = tuple[str, bytes, RequestId]
"""A token's lineage, a session id and a request id. Clients number their requests alike, so all three are needed."""


class McpState:
    def __init__(self) -> None:
        self.cancellable: dict[CallKey, list[trio.Event]] = {}
        """The legacy calls that are under way, each with the event that cancels it."""
        self.definitions: dict[tuple[str, str, bool], msgspec.Raw] = {}
        """Encoded tools, by name, contract digest and whether they are for modern clients."""
        self.listeners: Counter[str] = Counter()
        """Open streams of notices, by device."""
