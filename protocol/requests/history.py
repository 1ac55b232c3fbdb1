"""The calls that a hub has recorded."""

from datetime import datetime
from typing import Annotated

import msgspec

from ..codec import Message
from ..errors import Code
from ..orders import Request
from ..states import Event, Evidence, State
from .permissions import Span

LARGEST_PAGE = 1000


class ListCalls(Request, frozen=True):
    """Answered with a list of `CallView`, newest first."""

    states: tuple[State, ...] = ()
    tool: str | None = None
    """A glob, with `*` and `?`."""
    device: str | None = None
    agent: str | None = None
    within: Span | None = None
    before: str | None = None
    """The last id of the previous page."""
    after: str | None = None
    """The oldest id to look at."""
    writes: bool = False
    """Leaves out reads."""
    limit: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_PAGE)] = 50


class ExportCalls(ListCalls, frozen=True):
    """Answered with a list of `CallRecord`."""


class ShowCall(Request, frozen=True):
    """Answered with a `CallDetail`."""

    id: str


class CallView(Message, frozen=True):
    id: str
    tool: str
    state: State
    code: Code | None
    message: str | None
    write: bool
    agent: str | None
    """The name of its root token. The hub's own calls have none."""
    device: str
    created_at: datetime
    ended_at: datetime | None


class SignedReceipt(Message, frozen=True):
    payload: str
    """The JSON of a `Receipt`, exactly as it was signed."""
    signature: str
    """In hex."""


class Fact(Message, frozen=True):
    at: datetime
    event: Event
    state: State
    code: Code | None
    evidence: Evidence
    author: str | None
    note: str | None
    receipt: SignedReceipt | None


class CallRecord(CallView, frozen=True):
    """All that an auditor needs, and no arguments or result."""

    channel: str
    device_id: str
    generation: int
    public_key: str
    timeline: tuple[Fact, ...]


class CallDetail(CallRecord, frozen=True):
    arguments: msgspec.Raw
    result: msgspec.Raw
    """Each is null where the hub does not keep it."""
