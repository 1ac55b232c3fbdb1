"""Chats and messages, as an agent is given them."""

from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from gatepost.protocol.codec import MALFORMED

T = TypeVar("T")


class Listing(msgspec.Struct, Generic[T]):
    """A page as the service sends it."""

    items: list[T] | None = None
    has_more: bool = False
    page_token: str | None = None

    @property
    def next_cursor(self) -> str | None:
        return self.page_token if self.has_more else None


class Chat(msgspec.Struct, omit_defaults=True):
    chat_id: str
    name: str | None = None
    description: str | None = None


class Sender(msgspec.Struct):
    id: str = ""
    sender_type: str = ""


class Body(msgspec.Struct):
    content: str = ""


class Mention(msgspec.Struct):
    key: str = ""
    name: str = ""


class Message(msgspec.Struct, omit_defaults=True):
    """A message. `body.content` is JSON whose form depends on `msg_type`; for plain text, `text` has the words."""

    message_id: str
    chat_id: str = ""
    msg_type: str = ""
    create_time: str = ""
    parent_id: str | None = None
    deleted: bool = False
    sender: Sender | None = None
    body: Body | None = None
    mentions: list[Mention] | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        self.text = text_of(self.msg_type, self.body.content) if self.body else None


class _Text(msgspec.Struct):
    text: str


def text_of(kind: str, content: str) -> str | None:
    """The words of a plain text message."""
    with suppress(*MALFORMED):
        return msgspec.json.decode(content, type=_Text).text if kind == "text" else None
    return None
