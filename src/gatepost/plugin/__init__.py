"""A kit that makes typed Python functions into a stdio MCP server. See docs/plugin-kit.md."""

from gatepost.protocol.provider import (
    ArtifactDeclaration,
    ArtifactRef,
    Condition,
    InboundEvent,
    ReconcileAnswer,
    ReconcileQuery,
    WebhookDelivery,
    WebhookRegistration,
)

from .context import Context
from .errors import NotStarted, OutcomeUnknown, RunnerError, ToolError
from .plugin import Plugin
from .tool import Content

__all__ = [
    "ArtifactDeclaration",
    "ArtifactRef",
    "Condition",
    "Content",
    "Context",
    "InboundEvent",
    "NotStarted",
    "OutcomeUnknown",
    "Plugin",
    "ReconcileAnswer",
    "ReconcileQuery",
    "RunnerError",
    "ToolError",
    "WebhookDelivery",
    "WebhookRegistration",
]
