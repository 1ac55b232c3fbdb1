"""The state machines of a call, at the hub and in a device's journal. Each transition is one row of one table."""

from enum import StrEnum

from .errors import Code, Retry


class State(StrEnum):
    AWAITING_APPROVAL = "awaiting_approval"
    IN_FLIGHT = "in_flight"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    FAILED_BEFORE_DISPATCH = "failed_before_dispatch"
    UNCERTAIN = "uncertain"
    RECONCILED_SUCCEEDED = "reconciled_succeeded"
    RECONCILED_FAILED = "reconciled_failed"


class Event(StrEnum):
    APPROVED = "approved"
    CLOSED = "closed"  # The hub ends a call that no link has claimed.
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    NEVER_DISPATCHED = "never_dispatched"
    INTERRUPTED = "interrupted"
    PROVED_DONE = "proved_done"
    PROVED_NOT_DONE = "proved_not_done"


class Evidence(StrEnum):
    """Who vouches for a fact, weakest first. Once a write is in doubt, only a stronger kind moves it."""

    HUB = "hub"
    OWNER = "owner"
    PLUGIN = "plugin"
    JOURNAL = "journal"


OPEN = frozenset({State.AWAITING_APPROVAL, State.IN_FLIGHT})
DOUBTED = frozenset({State.UNCERTAIN, State.RECONCILED_SUCCEEDED, State.RECONCILED_FAILED})
REPORTED = frozenset({Event.SUCCEEDED, Event.FAILED, Event.NEVER_DISPATCHED, Event.INTERRUPTED})
"""What a receipt can say."""

_RESOLUTIONS = {
    Event.SUCCEEDED: State.RECONCILED_SUCCEEDED,
    Event.PROVED_DONE: State.RECONCILED_SUCCEEDED,
    Event.FAILED: State.RECONCILED_FAILED,
    Event.NEVER_DISPATCHED: State.RECONCILED_FAILED,
    Event.PROVED_NOT_DONE: State.RECONCILED_FAILED,
}

NEXT = {
    (State.AWAITING_APPROVAL, Event.APPROVED): State.IN_FLIGHT,
    (State.AWAITING_APPROVAL, Event.CLOSED): State.FAILED_BEFORE_DISPATCH,
    (State.IN_FLIGHT, Event.CLOSED): State.FAILED_BEFORE_DISPATCH,
    (State.IN_FLIGHT, Event.NEVER_DISPATCHED): State.FAILED_BEFORE_DISPATCH,
    (State.IN_FLIGHT, Event.SUCCEEDED): State.SUCCEEDED,
    (State.IN_FLIGHT, Event.FAILED): State.FAILED,
    (State.IN_FLIGHT, Event.INTERRUPTED): State.UNCERTAIN,
    (State.UNCERTAIN, Event.INTERRUPTED): State.UNCERTAIN,  # The journal does not know either.
    **{(state, event): then for state in sorted(DOUBTED) for event, then in _RESOLUTIONS.items()},
}  # Nothing leads back to IN_FLIGHT.


class Phase(StrEnum):
    """How far a call got on its device."""

    ADMITTED = "admitted"
    DISPATCHED = "dispatched"
    SETTLED = "settled"


RECOVERED = {
    (Phase.ADMITTED, True): Event.NEVER_DISPATCHED,
    (Phase.ADMITTED, False): Event.INTERRUPTED,  # A read's `dispatched` is not flushed, so it may have been lost.
    (Phase.DISPATCHED, True): Event.INTERRUPTED,
    (Phase.DISPATCHED, False): Event.INTERRUPTED,
}
"""What a runner reports after a crash, by the phase that it finds and whether the call was a write."""


def retry_class(state: State, code: Code | None, write: bool) -> Retry:
    if state in OPEN:
        return Retry.WAIT
    if state is State.UNCERTAIN or code is None:
        return Retry.SAFE if not write or state is State.RECONCILED_FAILED else Retry.NEVER
    return code.retry
