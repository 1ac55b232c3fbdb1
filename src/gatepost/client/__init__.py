"""A client of the Work API: `Client` for sync code, and `AsyncClient` for asyncio and trio."""

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.states import State
from gatepost.protocol.work import Call, Claim, Message, Said, Session, Tool, ToolCall

from .blocking import Client
from .operations import AsyncClient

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
