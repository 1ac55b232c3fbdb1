"""How a tool says what became of a call that did not succeed."""

from typing import ClassVar, Literal

ExecutionState = Literal["completed", "not_started", "unknown"]


class ToolError(Exception):
    """The tool ran and failed. The agent reads the message."""

    state: ClassVar[ExecutionState] = "completed"


class NotStarted(ToolError):
    """The tool changed nothing, so the call is safe to repeat."""

    state = "not_started"


class OutcomeUnknown(ToolError):
    """The write may have happened. The call becomes `uncertain`, and is never replayed."""

    state = "unknown"


class RunnerError(ToolError):
    """The runner did not confirm an artifact or an event."""
