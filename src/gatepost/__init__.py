"""Gatepost lets an AI agent that runs anywhere call MCP tools on one named machine of yours.

The names here are the client's. They load on first use, as every command and plugin imports this package.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .client import AsyncClient, Call, Claim, Client, Code, Message, Refusal, Said, Session, State, Tool, ToolCall

__all__ = [
    "AsyncClient",
    "Call",
    "Claim",
    "Client",
    "Code",
    "Message",
    "Refusal",
    "Said",
    "Session",
    "State",
    "Tool",
    "ToolCall",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import client

        return getattr(client, name)
