"""Turning the payload of a data frame into an event."""

from typing import Any

import msgspec

from gatepost.plugin import InboundEvent
from gatepost.protocol.codec import Json, convert, parse_json
from gatepost.protocol.errors import Code

from .api import Api
from .messages import text_of

_MESSAGE = "im.message.receive_v1"


class _Header(msgspec.Struct):
    event_id: str
    event_type: str


class _Envelope(msgspec.Struct):
    """Schema 2.0 has a header. Schema 1.0 has a `uuid`, and its type inside the event."""

    event: Json
    header: _Header | None = None
    uuid: str = ""


async def event_of(payload: bytes, api: Api) -> InboundEvent | None:
    """None for the app's own message. The envelope is left behind, since it holds the app's verification token."""
    envelope = convert(parse_json(payload), _Envelope, Code.PROTOCOL)
    body = envelope.event
    identity, kind = msgspec.structs.astuple(envelope.header) if envelope.header else (envelope.uuid, body.get("type"))
    chat = _at(body, "message", "chat_id") or body.get("chat_id") or body.get("open_chat_id")
    if kind == _MESSAGE:
        if _at(body, "sender", "sender_type") != "user" and await _is_own(body, api):
            return None
        identity = _at(body, "message", "message_id")  # One message can come again under a new event id.
        text = text_of(_at(body, "message", "message_type"), str(_at(body, "message", "content")))
        body = body | {"chat_id": chat, "message_id": identity, "text": text}
    event = {"id": identity, "type": kind, "conversation": chat or api.app_id, "payload": body}
    return convert(event, InboundEvent, Code.PROTOCOL)


async def _is_own(body: Json, api: Api) -> bool:
    return bool(_at(body, "sender", "sender_id", "open_id") == await api.open_id())


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
