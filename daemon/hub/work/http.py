"""The Work API over HTTP."""

import re
from collections.abc import Awaitable

import trio

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Refusal

from ..agents import authenticate
from ..asgi import Disconnected, Receive, Scope, Send, header, read_body, respond
from ..hub import Hub
from .api import ROUTES, Answer, WrongMethod, answer, body_limit, find_route

PREFIXES = tuple({"/".join(route.segments[:3]) for route in ROUTES})

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(; ?[\w.+-]+=[\w.+-]+)*", re.ASCII)
# An artifact is a provider's bytes, on the origin that also serves the console.
_INERT = (
    (b"content-disposition", b"attachment"),
    (b"content-security-policy", b"sandbox; default-src 'none'"),
    (b"x-content-type-options", b"nosniff"),
)


def bearer_of(scope: Scope) -> str | None:
    scheme, _, bearer = (header(scope, b"authorization") or "").partition(" ")
    return bearer.strip() if scheme.lower() == "bearer" else None


async def serve_work(hub: Hub, scope: Scope, receive: Receive, send: Send) -> None:
    try:
        route, parameters = find_route(scope["method"], str(scope["raw_path"], "latin-1"))
    except WrongMethod as wrong:
        return await respond(send, 405, to_json(wrong.problem), headers=[(b"allow", ", ".join(wrong.allowed).encode())])
    bearer = bearer_of(scope)
    agent = await authenticate(hub, bearer, live=False)
    body = await read_body(scope, receive, body_limit(hub), "max_argument_bytes and its envelope")
    if not route.admits:  # After the body, which may have been slow.
        agent = await authenticate(hub, bearer)
    answering = answer(hub, agent, route, parameters, str(scope["query_string"], "latin-1"), body)
    status, data, media_type = await (_unless_hung_up(answering, receive) if route.waits else answering)
    if media_type is None:
        return await respond(send, status, data)
    safe = media_type if _MEDIA_TYPE.fullmatch(media_type) else "application/octet-stream"
    return await respond(send, status, data, safe.encode(), _INERT)


async def _unless_hung_up(answering: Awaitable[Answer], receive: Receive) -> Answer:
    """A worker that has died must not go on to claim work."""
    outcome: Answer | Exception = Disconnected()

    async def watch() -> None:
        await receive()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            outcome = await answering
        except Refusal as refusal:
            outcome = refusal  # Raised outside the nursery, which would wrap it.
        nursery.cancel_scope.cancel()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
