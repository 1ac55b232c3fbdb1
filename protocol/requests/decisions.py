"""What an owner decides about a write: whether it may run, and what became of one in doubt."""

from datetime import datetime
from typing import Annotated

import msgspec

from ..calls import Intent
from ..orders import Request
from .history import LARGEST_PAGE, CallView

LISTED_BYTES = 16 * 1024
"""A list leaves out the arguments of a body that is longer than this."""


class ListApprovals(Request, frozen=True):
    """Answered with a list of `Proposal`, newest first."""

    before: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_PAGE)] = LARGEST_PAGE


class ShowProposal(Request, frozen=True):
    """Answered with the `Proposal`, whole."""

    id: str


class Proposal(CallView, frozen=True):
    """A call that waits for a decision."""

    digest: str
    intent: Intent
    lapses_at: datetime
    narrowed: bool
    """Its agent holds a token that was made from the named one."""
    arguments: msgspec.Raw
    """Null in a list, where they are long."""
    answers: msgspec.Raw
    """The `Round` that answers the tool's own questions, or null."""


class Approve(Request, frozen=True):
    """Answered with the `CallView`."""

    id: str
    digest: str


class Deny(Request, frozen=True):
    """Answered with the `CallView`."""

    id: str
    digest: str | None = None


class Reconcile(Request, frozen=True):
    """Answered with the `CallView`."""

    id: str
    succeeded: bool
    note: Annotated[str, msgspec.Meta(max_length=4000)] | None = None
