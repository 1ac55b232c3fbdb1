"""An owner's operations on sign-ins to the console."""

from datetime import datetime

from ..codec import Message
from ..orders import Request

LINK_SECONDS = 600
SIGN_IN_SECONDS = 30 * 86_400


class MakeSignInLink(Request, frozen=True):
    """Answered with a `SignInLink`."""

    approver: str | None = None


class SignInLink(Message, frozen=True):
    url: str
    expires_in: int
    device: str | None
    approver: str | None


class ListSignIns(Request, frozen=True):
    """Answered with a list of `SignInView`, newest first."""


class EndSignIn(Request, frozen=True):
    """Answered with the `SignInView` as it last was."""

    id: str


class SignInView(Message, frozen=True):
    id: str
    device: str | None
    approver: str | None
    browser: str | None
    """None for a link that has not been used yet."""
    created_at: datetime
    expires_at: datetime
