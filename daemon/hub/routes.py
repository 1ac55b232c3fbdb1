"""Sends each request on the hub's one port to its handler. The busy routes are bare ASGI, and the rest are Quart's."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import cast

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import LINK_PATH
from gatepost.protocol.work import SOCKET_PATH

from .asgi import Asgi, Receive, Scope, Send, refuse
from .handshake import ROUTES as HANDSHAKE
from .handshake import serve_handshake, serve_link
from .hub import Hub
from .mcp import serve_mcp
from .work.http import PREFIXES as WORK
from .work.http import serve_work
from .work.socket import serve_socket

Handler = Callable[[Hub, Scope, Receive, Send], Awaitable[None]]

_SOCKETS: dict[str, Handler] = {LINK_PATH: serve_link, SOCKET_PATH: serve_socket}


def make_router(hub: Hub) -> Asgi:
    @cache
    def web() -> Asgi:
        from .web import make_app  # A hub that only serves calls starts sooner and stays smaller without it.

        return cast(Asgi, make_app(hub))

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"]
            try:
                if path == "/mcp" or path.startswith("/mcp/"):
                    await serve_mcp(hub, scope, receive, send)
                elif path.startswith(WORK):
                    await serve_work(hub, scope, receive, send)
                elif path in HANDSHAKE:
                    await serve_handshake(hub, scope, receive, send)
                else:
                    await web()(scope, receive, send)
            except Refusal as refusal:
                await refuse(send, refusal)
        elif scope["type"] == "websocket":
            try:
                if scope["path"] not in _SOCKETS:
                    raise Refusal(Code.NOT_FOUND, "There is no WebSocket at that path.")
                await _SOCKETS[scope["path"]](hub, scope, receive, send)
            except Refusal as refusal:
                await _reject(send, refusal)

    return route


async def _reject(send: Send, refusal: Refusal) -> None:
    body = to_json(refusal.problem)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "websocket.http.response.start", "status": refusal.code.status, "headers": headers})
    await send({"type": "websocket.http.response.body", "body": body})
