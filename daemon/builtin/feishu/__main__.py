"""The tools of the Feishu plugin. Their docstrings are read by models."""

import sys
from functools import cache
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta

from gatepost.plugin import Context, Plugin, ReconcileAnswer, ReconcileQuery, ToolError
from gatepost.protocol import VERSION

from .api import HOSTS, Api, Data
from .link import Link
from .messages import Chat, Listing, Message
from .outbox import MESSAGES, Destination, Outbox

T = TypeVar("T")
Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$", max_length=200)]
Text = Annotated[str, Meta(min_length=1, max_length=150_000)]
Limit = Annotated[int, Meta(ge=1, le=50)]
Cursor = Annotated[str, Meta(max_length=4000, description="The `next_cursor` of the page before.")]

plugin = Plugin("feishu", VERSION, backend="trio")


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next_cursor: str | None


@cache
def _api() -> Api:
    region = plugin.settings.get("region") or "cn"
    if region not in HOSTS:
        raise ToolError(f"The setting region is {region!r}. It must be cn, for Feishu, or global, for Lark.")
    return Api(plugin.settings.get("api_url") or HOSTS[region], plugin.settings["app_id"], plugin.secrets["app_secret"])


@cache
def _outbox() -> Outbox:
    return Outbox(_api(), plugin.data_folder)


@plugin.read
async def list_chats(limit: Limit = 20, cursor: Cursor = "") -> Page[Chat]:
    """Lists the group chats that the app's bot is in."""
    answer = await _api().get("/open-apis/im/v1/chats", {"page_size": limit, "page_token": cursor or None})
    listing = answer.read(Data[Listing[Chat]]).data
    return Page(listing.items or [], listing.next_cursor)


@plugin.read
async def list_messages(chat_id: Id, limit: Limit = 20, cursor: Cursor = "") -> Page[Message]:
    """Lists a chat's messages, newest first."""
    query = {"container_id_type": "chat", "container_id": chat_id, "sort_type": "ByCreateTimeDesc"}
    answer = await _api().get(MESSAGES, {**query, "page_size": limit, "page_token": cursor or None})
    listing = answer.read(Data[Listing[Message]]).data
    return Page(listing.items or [], listing.next_cursor)


async def reconcile(query: ReconcileQuery) -> ReconcileAnswer:
    """Looks for a message that may have been sent."""
    return await _outbox().find(query.idempotency_key, msgspec.convert(query.arguments, Destination))


@plugin.write(reconcile=reconcile)
async def send_message(context: Context, chat_id: Id, text: Text) -> Message:
    """Sends a text message to a chat, as the app's bot."""
    return await _outbox().send(context.idempotency_key, Destination(text, chat_id=chat_id))


@plugin.write(reconcile=reconcile)
async def reply(context: Context, message_id: Id, text: Text) -> Message:
    """Replies to a message with text, as the app's bot."""
    return await _outbox().send(context.idempotency_key, Destination(text, message_id=message_id))


@plugin.background
async def receive_events() -> None:
    await Link(_api(), plugin.aemit).serve()


if __name__ == "__main__":
    try:
        _api()
    except ToolError as error:
        sys.exit(str(error))
    plugin.run()
