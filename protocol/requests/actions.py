"""Device actions: the owner asks at the hub for a catalogue plugin, and sets it up on the device."""

from datetime import datetime
from typing import Literal

from ..catalogue import Connection, Id
from ..codec import Message
from ..digests import digest_of
from ..frames import Signed
from ..orders import Request

ACTION_SECONDS = 900


def action_digest(action: str, kind: str, label: str, device: str, generation: int) -> str:
    return digest_of([action, kind, label, device, generation])


class RequestAction(Request, frozen=True):
    """Answered with an `ActionView`."""

    kind: str
    label: str
    """The name that the plugin will have."""
    device: str | None = None


class ListActions(Request, frozen=True):
    """Answered with a list of `ActionView`, newest first. Any device may ask for its own."""


class ActionView(Message, frozen=True):
    id: str
    kind: str
    label: str
    device: str
    generation: int
    digest: str
    expires_at: datetime
    state: Literal["requested", "claimed", "completed", "expired", "revoked"]


class ClaimAction(Request, frozen=True):
    """CLI to runner: answered with the `ActionView`."""

    id: str


class CompleteAction(Request, frozen=True):
    """CLI to runner: keeps a draft as the plugin that a claimed action asked for. Answered with a `PluginView`."""

    id: str
    draft: str


class PresentClaim(Request, frozen=True):
    """Runner to hub: a claim, with the signed `GestureTicket` that names it. Answered with the `ActionView`."""

    ticket: Signed
    claim: ClaimAction


class ActionDone(Message, frozen=True):
    action: str
    digest: Id
    link: Id
    connection: Connection


class PresentCompletion(Request, frozen=True):
    """Runner to hub: a signed `ActionDone`."""

    done: Signed
