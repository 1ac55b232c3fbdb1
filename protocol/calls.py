"""A call between hub and runner: its authority, its body and its receipt."""

from typing import Annotated, Literal

import msgspec

from .catalogue import Connection, Id, Reach, Revision
from .codec import Json, Message
from .errors import Code
from .provider import ArtifactRef, Label
from .states import Event

LISTING = ""
"""The tool and contract of a `tools.list`, which has neither."""


class ToolIdentity(Message, frozen=True):
    plugin: str
    version: str
    tool: str
    contract: str
    runtime_revision: Revision


class Authority(Message, frozen=True, cache_hash=True):
    """All that must stand still between a call's admission and its dispatch."""

    generation: Revision
    installation: str
    release: str
    connection: str
    tool: ToolIdentity
    connection_revision: Revision
    permission_revision: Revision
    credential_version: Revision


def authority_of(
    connection: Connection, tool: str, contract: str, generation: int, permission_revision: int
) -> Authority:
    """Hub and runner each build this from their own record, and compare."""
    return Authority(
        generation,
        connection.installation,
        connection.release,
        connection.id,
        ToolIdentity(connection.name, connection.version, tool, contract, connection.runtime_revision),
        connection.connection_revision,
        permission_revision,
        connection.credential_version,
    )


class Round(Message, frozen=True):
    """The answers to a provider's `input_required`, with the state that the provider asked to have back."""

    responses: Json | None
    state: str | None


class Body(Message, frozen=True, omit_defaults=True):
    """What a provider is asked. The salt keeps the digests of this body and its result from being guessed."""

    protocol: Literal["plugin-provider/1"]
    method: Literal["tools.list", "tools.call"]
    salt: str
    arguments: Json = {}
    idempotency_key: str | None = None
    round: Round | None = None
    client_capabilities: Json | None = None
    traceparent: str | None = None
    progress: bool = False


class Approval(Message, frozen=True):
    kind: Literal["intent", "allowance"]
    """A yes to these exact arguments, or a timed allowance, which covers local writes alone."""
    by: str
    intent: str


class PathCaveat(Message, frozen=True):
    """The argument must name a path under the folder, once the device has resolved its links."""

    argument: str
    folder: str


class Intent(Message, frozen=True):
    """What an owner says yes to. Its digest names it."""

    call: str
    agent: str
    device: str
    tool: str
    arguments_digest: str
    body_digest: str
    idempotency_key: str
    authority: Authority
    reach: Reach
    paths: tuple[PathCaveat, ...]
    marker: str | None
    repeat_of: str | None


class Subject(Message, frozen=True):
    authority: Authority
    body_digest: Id


class Receipt(Message, frozen=True, omit_defaults=True):
    """A device's account of the call that was sent to it, on that link, under that id."""

    device: Id
    generation: Revision
    link: Id
    call: Id
    outcome: Event
    at: int
    """Hub time, in milliseconds since 1970."""
    subject: Subject | None = None
    """None when the device holds no verified capability for the call."""
    code: Code | None = None
    message: Annotated[str, msgspec.Meta(max_length=1000, pattern=r"\A[^\x00]*\Z")] | None = None
    result_digest: str | None = None
    artifacts: tuple[ArtifactRef, ...] = ()
    masked: bool = False


class Artifact(Message, frozen=True):
    name: Label
    media_type: Label
    data: bytes


class Reply(Message, frozen=True):
    """How a call ended on its device. `message` is in Gatepost's words; the provider's are all in `result`."""

    outcome: Event
    code: Code | None = None
    message: str | None = None
    result: bytes | None = None
    """An MCP tool result, as JSON."""
    artifacts: tuple[Artifact, ...] = ()
    masked: bool = False
