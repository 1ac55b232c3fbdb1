"""An owner's operations on agent tokens and approvers."""

from datetime import datetime
from typing import Annotated

import msgspec

from ..codec import Message
from ..orders import Request
from ..provider import Label
from .names import Name
from .permissions import Span


class CreateToken(Request, frozen=True):
    """Answered with an `IssuedToken`."""

    name: Name
    device: str | None = None
    tools: Annotated[tuple[Label, ...], msgspec.Meta(min_length=1, max_length=256)] = ("*",)
    seconds: Span | None = None


class RotateToken(Request, frozen=True):
    """Gives a token a new key under the same id, so its routes and sessions stay. Answered with an `IssuedToken`."""

    name: str


class RevokeToken(Request, frozen=True):
    """Answered with the `TokenView` as it last was."""

    name: str


class ListTokens(Request, frozen=True):
    """Answered with a list of `TokenView`."""


class TokenView(Message, frozen=True):
    id: str
    name: str
    device: str
    device_id: str
    tools: tuple[str, ...]
    created_at: datetime
    expires_at: datetime | None
    suspended: bool


class IssuedToken(TokenView, frozen=True):
    token: str
    mcp_url: str


class CreateApprover(Request, frozen=True):
    """Answered with an `IssuedApprover`."""

    name: Name
    token: str | None = None
    """The name of the one agent token whose calls it may decide."""


class ListApprovers(Request, frozen=True):
    """Answered with a list of `ApproverView`."""


class RevokeApprover(Request, frozen=True):
    """Answered with the `ApproverView` as it last was."""

    name: str


class ApproverView(Message, frozen=True):
    name: str
    device: str | None
    agent: str | None
    created_at: datetime
    suspended: bool


class IssuedApprover(ApproverView, frozen=True):
    token: str
    url: str
