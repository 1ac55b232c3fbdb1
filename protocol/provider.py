"""What Gatepost adds to MCP between a runner and a provider. A plain MCP server needs none of it.

Everything sits under the `gatepost` key of a `_meta` object, or in a method whose name starts with `gatepost/`.
"""

from typing import Annotated, Any, Literal

import msgspec

from .codec import Json

META_KEY = "gatepost"
BOOTSTRAP_FD = "GATEPOST_BOOTSTRAP_FD"
"""The environment variable that names the pipe from which a kit plugin reads its `Bootstrap`, once."""

COMMIT_ARTIFACT = "gatepost/artifacts/commit"
"""Request from a provider: `ArtifactCommit`, answered with an `ArtifactRef`."""
EMIT_EVENT = "gatepost/events/emit"
"""Request from a provider: `InboundEvent`, answered with `{}` once the journal has flushed it."""
DELIVER_WEBHOOK = "gatepost/webhooks/deliver"
"""Request to a provider: `WebhookDelivery`, answered with `WebhookReading`."""
REGISTER_WEBHOOK = "gatepost/webhooks/register"
"""Request to a provider: `WebhookRegistration`, answered with `{}`."""
ONLINE = "gatepost/online"
"""Notification to a provider, after its handshake and after each reconnect: the device can take deliveries."""

Label = Annotated[str, msgspec.Meta(min_length=1, max_length=256, pattern=r"\A[^\x00]*\Z")]


class Extension(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """Field names are in camel case on the wire, as MCP's are."""


class Bootstrap(Extension, frozen=True):
    settings: dict[str, str] = {}
    secrets: dict[str, str] = {}
    data_folder: str = ""


class Condition(Extension, frozen=True):
    """Holds when this top-level field of the structured result has this value."""

    field: str
    equals: Any


class ArtifactDeclaration(Extension, frozen=True):
    name: Label
    media_type: Label | None = None
    """None allows any type."""
    when: Condition | None = None
    """None means that every successful call produces it."""
    observation: bool = False
    """A screenshot: its bytes must be a PNG, JPEG or WebP image of the type that it claims."""


class ToolExtras(Extension, frozen=True):
    """A tool's `_meta.gatepost`. It is part of the contract."""

    user_only: bool = False
    artifacts: tuple[ArtifactDeclaration, ...] = ()
    reconcile: str | None = None
    """The read that looks for this write's effect. It takes `ReconcileQuery`, and gives `ReconcileAnswer`."""
    reconciler: bool = False
    """This tool is such a read, so no agent sees it."""
    marker: str | None = None
    """Text that the write adds to what it sends, with `{key}` for the idempotency key. The approval shows it."""


class Package(Extension, frozen=True):
    plugin: str
    version: str
    release: str


class CallContext(Extension, frozen=True):
    """A `tools/call` request's `_meta.gatepost`."""

    call: str
    token: str
    """Commits this call's artifacts, until it answers."""
    package: Package
    idempotency_key: str | None = None
    """Set for a write: at most 50 characters of `[A-Za-z0-9_-]`."""


class ArtifactRef(Extension, frozen=True):
    name: Label
    media_type: Label
    size: int
    sha256: str


class ArtifactCommit(Extension, frozen=True):
    token: str
    name: Label
    media_type: Label
    data: bytes


class ResultExtras(Extension, frozen=True):
    """A result's `_meta.gatepost`, as its provider writes it."""

    execution_state: Literal["completed", "not_started", "unknown"] = "completed"
    artifacts: tuple[ArtifactRef, ...] = ()


class ReconcileQuery(Extension, frozen=True):
    idempotency_key: str
    tool: str
    arguments: Json


class ReconcileAnswer(Extension, frozen=True):
    """A reconcile tool's structured result. Finding nothing is `unknown`: `failed` needs proof."""

    outcome: Literal["succeeded", "failed", "unknown"]
    detail: str = ""


class InboundEvent(Extension, frozen=True):
    id: Label
    """The same for every delivery of one happening."""
    type: Label
    conversation: Label
    """Events of one conversation share a session."""
    payload: Json


class WebhookDelivery(Extension, frozen=True):
    event: Label
    delivery: Label
    payload: Json


class WebhookReading(Extension, frozen=True):
    event: InboundEvent | None = None
    """None for a delivery that is not work, such as the echo of the plugin's own write."""


class WebhookRegistration(Extension, frozen=True):
    repo: str
    url: str
    secret: str
