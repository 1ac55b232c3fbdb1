"""An owner's rules for tools."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from ..codec import Message
from ..orders import Request

Rule = Literal["allow", "ask", "deny"]
_WITHIN_A_CENTURY = msgspec.Meta(gt=0, le=36_500 * 86_400)
Span = Annotated[int, _WITHIN_A_CENTURY] | Annotated[float, _WITHIN_A_CENTURY]
"""Seconds."""


class ListTools(Request, frozen=True):
    """Answered with a list of `ToolView`."""

    device: str | None = None


class ToolView(Message, frozen=True):
    name: str
    """As an agent sees it: `PLUGIN__TOOL`."""
    device: str
    plugin: str
    tool: str
    description: str | None
    write: bool
    local: bool
    rule: Rule | None
    """None while it is withheld."""
    until: datetime | None
    withheld: str | None


class SetPermission(Request, frozen=True):
    """Answered with the `ToolView` of each tool that the glob matched. It sets all of them, or none."""

    tool: str
    rule: Rule
    seconds: Span | None = None
    device: str | None = None
