"""Inbound events and webhook deliveries, as they cross the link and as an agent reads them."""

from datetime import datetime
from typing import Annotated

import msgspec

from .calls import LISTING, authority_of
from .catalogue import Connection, Id, PluginName, Revision
from .codec import Message, to_json
from .digests import digest_bytes, digest_of
from .orders import Request
from .provider import Label
from .work import Wait

BATCH_EVENTS = 128
WEBHOOK_PATH = "/gatepost/v1/webhooks"


class Submission(Message, frozen=True):
    """An event as the journal holds it. Its digest is that of its JSON."""

    device: Id
    generation: Revision
    connection: Id
    plugin: PluginName
    id: Label
    origin: Id | None
    """The digest of the webhook payload that it was read from. A delivery's id is not signed, and this is."""
    type: Label
    conversation: Label
    payload: msgspec.Raw


class MeasureLink(Request, frozen=True):
    """Runner to hub: answered with the size of the longest frame that the hub takes."""


class SubmitEvents(Request, frozen=True):
    """Runner to hub: each is a `Submission`. Answered with their digests, once all are durable."""

    events: Annotated[tuple[msgspec.Raw, ...], msgspec.Meta(max_length=BATCH_EVENTS)]


class Binding(Message, frozen=True):
    """What an endpoint is bound to. Hub and runner each build this from their own record, and compare."""

    generation: Revision
    connection: Id
    connection_revision: Revision
    release: Id
    authority_digest: Id


def binding_of(connection: Connection, generation: int) -> Binding:
    """The owner's permissions govern tools, so their revision is left out."""
    authority = authority_of(connection, LISTING, LISTING, generation, 0)
    return Binding(generation, connection.id, connection.connection_revision, connection.release, digest_of(authority))


class DeliverWebhook(Request, frozen=True):
    """Hub to runner: answered with a `DeliveryAck`, once the event that it holds is flushed."""

    binding: Binding
    deadline: int
    """In hub time. After it the sender has been told of a failure, so nothing is to be kept."""
    event: Label
    delivery: Label
    payload: msgspec.Raw

    @property
    def digest(self) -> str:
        return digest_bytes(to_json(self))


class DeliveryAck(Message, frozen=True):
    digest: Id
    event: Label | None
    """The event's id, or None if the plugin found no work in the delivery."""


class RegisterWebhook(Request, frozen=True):
    """Hub to runner: has the plugin register one of this hub's endpoints with its service."""

    binding: Binding
    repo: Label
    endpoint: Id
    secret: Label


class EventQuery(Message, frozen=True):
    """The query of `GET /v1/events`."""

    after: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100
    wait: Wait = 0


class RoutedEvent(Message, frozen=True):
    cursor: int
    id: str
    plugin: str
    type: str
    conversation: str
    session: str
    received_at: datetime
    payload: msgspec.Raw


class EventPage(Message, frozen=True):
    events: list[RoutedEvent]
    cursor: int
    """The next request's `after`."""
