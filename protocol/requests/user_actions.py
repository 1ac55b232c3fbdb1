"""An owner's leave to call a user-only tool."""

from datetime import datetime

from ..codec import Message
from ..orders import Request


class RunAction(Request, frozen=True):
    """Answered with the `UserAction`."""

    tool: str
    arguments: str = "{}"
    """As JSON."""
    device: str | None = None
    token: str | None = None
    """The name of the one token that may spend it."""
    session: str | None = None
    """The one session that may spend it, whose work is woken with an `action` message."""


class UserAction(Message, frozen=True):
    id: str
    tool: str
    device: str
    session: str | None
    expires_at: datetime
