"""An owner's notices: the webhook that takes them, and what the hub asks a device to show."""

from typing import Annotated, Literal

import msgspec

from ..codec import Message
from ..orders import Request

Format = Literal["ntfy", "slack"]


class SetNoticeWebhook(Request, frozen=True):
    """Answered with a `NoticeWebhookView`."""

    url: Annotated[str, msgspec.Meta(max_length=2048)]
    format: Format | None = None
    """By default Slack's for a Slack address, and otherwise ntfy's."""


class ListNoticeWebhooks(Request, frozen=True):
    """Answered with a list of `NoticeWebhookView`."""


class RemoveNoticeWebhooks(Request, frozen=True):
    """Answered with the list of `NoticeWebhookView` as it last was."""


class NoticeWebhookView(Message, frozen=True):
    origin: str
    """The rest of its URL is a credential."""
    format: Format
    device: str | None
    """The one device whose notices it takes, if it was set there."""
    failure: str | None


class TryNotices(Request, frozen=True):
    """Sends a test to each webhook and connected device. Answered with a list of `NoticeTrial`."""


class NoticeTrial(Message, frozen=True):
    to: str
    failure: str | None


class ShowNotice(Request, frozen=True):
    """From the hub to a runner. Answered with why it was not shown, or null."""

    title: Annotated[str, msgspec.Meta(max_length=200)]
    lines: Annotated[tuple[Annotated[str, msgspec.Meta(max_length=1000)], ...], msgspec.Meta(max_length=16)]
