"""What travels on the link. Each WebSocket message is a MessagePack array of frames."""

from typing import Annotated

import msgspec

from .calls import Artifact
from .catalogue import Connection, Id, Revision
from .codec import Codec, Message, Tagged
from .errors import Code, Problem
from .orders import Order, Request
from .states import Event

LINK_PATH = "/gatepost/ws/v1/runner/device"
ENROL_PATH = "/gatepost/v1/device/enrol"
CHALLENGE_PATH = "/gatepost/v1/device/challenge"
LEASE_PATH = "/gatepost/v1/device/lease"

CHUNK_BYTES = 128 * 1024
"""A longer frame travels in chunks of this size."""
MAX_MESSAGE_BYTES = 4 * CHUNK_BYTES

Count = Annotated[int, msgspec.Meta(ge=0)]


class Signed(Message, frozen=True):
    key: str
    payload: bytes
    signature: bytes


class Frame(Tagged, frozen=True):
    pass


class Welcome(Frame, frozen=True):
    """Hub to runner, first on a link: a signed `LeaseGrant`."""

    grant: Signed


class Call(Frame, frozen=True):
    call: Id
    capability: Signed
    body: bytes


class Cancel(Frame, frozen=True):
    call: Id


class Inquiry(Frame, frozen=True):
    """Asks what became of a write. The answer is its receipt, now or when it ends."""

    call: Id
    link: Id


class Progress(Frame, frozen=True):
    call: Id
    progress: float
    total: float | None = None
    message: str | None = None


class Report(Frame, frozen=True):
    """A signed `Receipt`, with what its digests cover."""

    receipt: Signed
    salt: str = ""
    result: bytes | None = None
    artifacts: tuple[Artifact, ...] = ()


class Ack(Frame, frozen=True):
    """Ends a receipt's resubmission: it is durable, or it was refused."""

    call: Id
    outcome: Event
    refused: Code | None = None


class Ask(Frame, frozen=True):
    id: Count
    order: Order


class Answer(Frame, frozen=True):
    id: Count
    body: bytes = b""
    problem: Problem | None = None


class Chunk(Frame, frozen=True):
    """Part of one long frame, whose whole length is `size`."""

    stream: Count
    size: Count
    data: bytes


class Goodbye(Frame, frozen=True):
    problem: Problem


AnyFrame = Welcome | Call | Cancel | Inquiry | Progress | Report | Ack | Ask | Answer | Chunk | Goodbye
FRAME: Codec[AnyFrame] = Codec(AnyFrame, binary=True)
BATCH: Codec[list[AnyFrame]] = Codec(list[AnyFrame], binary=True)


class RenewLease(Request, frozen=True):
    """Runner to hub: a signed `LeaseProof`, answered with a signed `LeaseGrant`."""

    proof: Signed


class PublishCatalogue(Request, frozen=True):
    """Runner to hub: all of the device's connections. The first makes the device online."""

    connections: tuple[Connection, ...]


class OwnerCommand(Request, frozen=True):
    """Runner to hub: an owner's operation, with the signed `GestureTicket` that names it."""

    ticket: Signed
    order: Order


class RaiseFence(Request, frozen=True):
    """Hub to runner: once answered, no call starts under a lower generation or revision, or one of these tokens."""

    generation: Revision
    permissions: dict[str, Revision] = {}
    tokens: tuple[str, ...] = ()
