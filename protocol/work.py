"""The Work API's requests and answers. The hub, `gatepost.Client` and the OpenAPI description all draw on these."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .calls import ToolIdentity
from .codec import Json
from .codec import Message as Strict
from .errors import Code, Retry
from .provider import META_KEY, ArtifactRef
from .states import OPEN, State

SOCKET_PATH = "/v1/socket"
LONGEST_WAIT = 300

Status = Literal["idle", "suspended", "pending", "running", "manual_recovery"]
Fence = Annotated[int, Meta(ge=0, le=2**53)]
Wait = Annotated[float, Meta(ge=0, le=LONGEST_WAIT, description="Seconds for which to wait.")]
Lease = Annotated[float, Meta(ge=0.05, le=86_400, description="Seconds from now at which the claim lapses.")]
Text = Annotated[str, Meta(min_length=1, max_length=256)]


class Said(Strict, frozen=True):
    """A message from a user or a worker. Only the hub writes the other roles."""

    role: Literal["system", "user", "assistant"]
    content: Any


Sayings = Annotated[tuple[Said, ...], Meta(max_length=1000)]


class NewSession(Strict, frozen=True, omit_defaults=True):
    """With messages, its work starts as pending."""

    messages: Sayings = ()


class Page(Strict, frozen=True):
    after: Annotated[int, Meta(ge=0, lt=2**31, description="Leaves out this many messages from the start.")] = 0


class Post(Strict, frozen=True):
    """Messages from outside any claim. They make the work pending, even if there are none or it was set aside."""

    messages: Sayings = ()


class Refresh(Strict, frozen=True, omit_defaults=True):
    fence: Fence | None = None


class DirectCall(Strict, frozen=True, omit_defaults=True):
    tool: Text
    arguments: Json = {}
    idempotency_key: Text | None = None
    action: Text | None = None
    """Of a user-only tool: the owner's action to spend. Without it, any that fits is spent."""


class ToolCall(DirectCall, frozen=True, omit_defaults=True):
    """A call in a session. Its tool message repeats `ref`, which can hold a model's own id for it."""

    ref: Text | None = None


class SessionCall(ToolCall, frozen=True, kw_only=True, omit_defaults=True):
    tools_digest: Text
    fence: Fence | None = None


class Step(Strict, frozen=True, omit_defaults=True):
    """Messages and calls that are recorded together, or not at all."""

    calls: Annotated[tuple[ToolCall, ...], Meta(min_length=1, max_length=64)]
    tools_digest: Text
    messages: Sayings = ()
    fence: Fence | None = None


class Patience(Strict, frozen=True):
    wait: Wait = 0


class NewClaim(Strict, frozen=True):
    """`refresh` freezes the session's tools anew."""

    wait: Wait = 0
    lease: Lease = 60
    refresh: bool = False


class Fenced(Strict, frozen=True):
    fence: Fence


class Renewal(Fenced, frozen=True):
    lease: Lease = 60


class Append(Fenced, frozen=True):
    messages: Sayings = ()


class Nothing(Strict, frozen=True):
    pass


# Answers allow unknown fields, so that a client can be older than its hub.


class Tool(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A tool as MCP lists it, with what a session holds it to."""

    name: str
    input_schema: Json
    annotations: Json
    identity: ToolIdentity
    release: str
    title: str | None = None
    description: str | None = None
    output_schema: Json | None = None


class Tools(msgspec.Struct, frozen=True):
    """`tools_digest` is the SHA-256 of `tools` as compact JSON with sorted keys."""

    tools: list[Tool]
    tools_digest: str


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    """In a `tool` or `correction` message, `content` is the call's MCP result."""

    seq: int
    role: Literal["system", "user", "assistant", "tool", "correction", "event", "action"]
    content: Any
    call: str | None = None
    tool: str | None = None
    ref: str | None = None
    state: State | None = None
    code: Code | None = None

    @property
    def text(self) -> str:
        if self.call:
            return _text_of(self.content)
        return self.content if isinstance(self.content, str) else msgspec.json.encode(self.content).decode()

    @property
    def artifacts(self) -> list[ArtifactRef]:
        return _artifacts_of(self.content) if self.call else []


class Session(Tools, frozen=True):
    """`length` counts all its messages. A very long session's come in pages."""

    id: str
    status: Status
    set_aside: bool
    conversation: str | None
    length: int
    messages: list[Message]


class Claim(Tools, frozen=True):
    """A worker's hold on a session's next step. `tries` counts this one."""

    id: str
    session: str
    fence: int
    tries: int
    conversation: str | None
    length: int
    messages: list[Message]


class Call(msgspec.Struct, frozen=True):
    """`result` is the MCP result, once the call has one."""

    id: str
    state: State
    code: Code | None
    message: str | None
    retry: Retry
    result: Json | None

    @property
    def ended(self) -> bool:
        return self.state not in OPEN

    @property
    def succeeded(self) -> bool:
        return self.state in (State.SUCCEEDED, State.RECONCILED_SUCCEEDED)

    @property
    def text(self) -> str:
        return _text_of(self.result or {})

    @property
    def artifacts(self) -> list[ArtifactRef]:
        return _artifacts_of(self.result or {})


class RefusedCall(Call, frozen=True):
    """A call that was recorded, and refused at once. In a session, it has its tool message."""

    remedy: str


class Calls(msgspec.Struct, frozen=True):
    calls: list[Call]


def _text_of(result: Json) -> str:
    return "\n".join(str(part.get("text", "")) for part in result.get("content", ()) if part["type"] == "text")


def _artifacts_of(result: Json) -> list[ArtifactRef]:
    return msgspec.convert(result.get("_meta", {}).get(META_KEY, {}).get("artifacts", []), list[ArtifactRef])
