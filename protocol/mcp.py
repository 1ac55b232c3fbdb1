"""MCP's wire facts, shared by the hub, which is a server, and the runner, which is a client.

A *legacy* revision opens with `initialize`. A *modern* one has no handshake: each request carries its own envelope.
"""

from enum import IntEnum
from typing import Any, Literal

import msgspec

from . import VERSION
from .codec import Json

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
"""Newest first."""
BATCHING = "2025-03-26"
"""The one revision that allows batches, and the one that a request with no version header is taken to speak."""

IMPLEMENTATION = {"name": "gatepost", "version": VERSION}

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

RequestId = int | str


class RpcCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    HEADER_MISMATCH = -32020
    MISSING_CAPABILITY = -32021
    UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    """A JSON-RPC error, to send or as received."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data

    def answer(self, request_id: RequestId | None) -> Json:
        error: Json = {"code": self.code, "message": self.message}
        if self.data is not None:
            error["data"] = self.data
        return {"jsonrpc": "2.0", "id": request_id, "error": error}


class ErrorBody(msgspec.Struct, frozen=True):
    code: int
    message: str = ""
    data: Any = None


class RpcMessage(msgspec.Struct, frozen=True):
    """Any JSON-RPC message: a request has a method and an id, a notification no id, and an answer no method."""

    jsonrpc: Literal["2.0"]
    id: RequestId | None = None
    method: str | None = None
    params: Json | None = None
    result: Any = None
    error: ErrorBody | None = None


def request(request_id: RequestId, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def answer(request_id: RequestId, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}
