"""An owner's operations on inbound events, routes and webhook endpoints."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from ..codec import Message
from ..events import Binding
from ..orders import Request
from ..provider import Label

EVENTS_A_PAGE = 1000
REPO_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,99}/(?!\.\.?\Z)[A-Za-z0-9_.-]{1,100}\Z"

EventState = Literal["routed", "no_route", "fenced"]
EventNumber = Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class ListEvents(Request, frozen=True):
    """Answered with a list of `EventView`, newest first."""

    plugin: str | None = None
    state: EventState | None = None
    before: EventNumber | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=EVENTS_A_PAGE)] = 50


class ShowEvent(Request, frozen=True):
    """Answered with an `EventDetail`."""

    number: EventNumber


class EventView(Message, frozen=True):
    number: int
    id: str
    plugin: str
    type: str
    conversation: str
    device: str
    state: EventState
    agents: tuple[str, ...]
    """The names of the tokens whose work it became."""
    received_at: datetime


class EventDetail(EventView, frozen=True):
    payload: msgspec.Raw


class AddRoute(Request, frozen=True):
    """Answered with a `RouteView`. The plugin is one on the token's device."""

    plugin: str
    token: str
    type: Label = "*"


class ListRoutes(Request, frozen=True):
    """Answered with a list of `RouteView`."""


class RemoveRoute(Request, frozen=True):
    """Answered with the `RouteView` as it last was."""

    id: str


class RouteView(Message, frozen=True):
    id: str
    plugin: str
    type: str
    token: str
    device: str
    device_id: str
    fenced: str | None
    """Why it makes no work now."""


class CreateWebhook(Request, frozen=True):
    """Answered with an `IssuedWebhook`."""

    plugin: str
    device: str | None = None
    repo: Annotated[str, msgspec.Meta(pattern=REPO_PATTERN)] | None = None


class ListWebhooks(Request, frozen=True):
    """Answered with a list of `WebhookView`."""


class RemoveWebhook(Request, frozen=True):
    """Answered with the `WebhookView` as it last was."""

    id: str


class WebhookView(Message, frozen=True):
    id: str
    url: str
    plugin: str
    device: str
    repo: str | None
    created_at: datetime
    ended: str | None
    """Why it takes no more deliveries."""
    binding: Binding | None


class IssuedWebhook(WebhookView, frozen=True):
    secret: str
