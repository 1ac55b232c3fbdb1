"""The little that a bare ASGI handler needs."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal

from .budget import SMALL_BYTES

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]


class Disconnected(Exception):
    """The caller hung up. A handler may let this through: the server drops it quietly."""


def header(scope: Scope, name: bytes) -> str | None:
    """The first header of this lower-case name."""
    for key, value in scope["headers"]:
        if key == name:
            return str(value, "latin-1")
    return None


async def read_body(scope: Scope, receive: Receive, limit: int, limit_name: str) -> bytes:
    """Only a sender who has been authenticated may be given a limit past `SMALL_BYTES`."""
    if limit > SMALL_BYTES:
        scope["share"].budget = scope["commons"].agents
    declared = int(header(scope, b"content-length") or 0)
    parts, size = [], 0
    while max(declared, size) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise Disconnected
        if part := message.get("body"):
            parts.append(part)
            size += len(part)
        if not message.get("more_body") and size <= limit:
            return b"".join(parts)
    raise Refusal(Code.TOO_LARGE, f"The request's body is larger than {limit_name} ({limit} bytes).")


async def respond(
    send: Send, status: int, body: bytes, content_type: bytes = b"application/json", headers: Headers = ()
) -> None:
    fields = [*headers]
    if body:
        fields.append((b"content-type", content_type))
    if status != 204:
        fields.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": body})


async def refuse(send: Send, refusal: Refusal) -> None:
    challenge = [(b"www-authenticate", b"Bearer")] if refusal.code.status == 401 else []
    await respond(send, refusal.code.status, to_json(refusal.problem), headers=challenge)
