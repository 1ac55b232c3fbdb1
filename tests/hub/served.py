"""A small ASGI site on the hub's real HTTP server."""

from contextlib import asynccontextmanager
from functools import partial

import httpx
import psutil
import structlog
import trio

from gatepost.daemon.hub.asgi import read_body, refuse, respond
from gatepost.daemon.hub.guard import Patience
from gatepost.daemon.hub.server import bind, serve_http
from gatepost.protocol.errors import Refusal

LIMIT = 1000


def upgrade(path=b"/", extra=b""):
    return (
        b"GET %s HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n%s\r\n" % (path, extra)
    )


class Site:
    def __init__(self):
        self.stopping, self.release, self.entered, self.left = (trio.Event() for _ in range(4))
        self.lifespan, self.messages, self.scopes, self.script = [], [], [], []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            for _ in range(2):
                self.lifespan.append(kind := (await receive())["type"])
                await send({"type": f"{kind}.complete"})
            return
        self.entered.set()
        self.scopes.append(scope)
        try:
            await getattr(self, scope["type"])(scope, receive, send)
        finally:
            self.left.set()

    async def http(self, scope, receive, send):
        try:
            body = await read_body(scope, receive, LIMIT, "max_body")
        except Refusal as refusal:
            return await refuse(send, refusal)
        if scope["path"] == "/wait":
            await self.release.wait()
        if scope["path"] == "/fail":
            raise RuntimeError
        if scope["path"] == "/scripted":
            for message in self.script:
                await send(message)
            return None
        return await respond(send, 200, body or b"ok")

    async def websocket(self, scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        if scope["path"] == "/unread":
            return await self.release.wait()
        if scope["path"] == "/flood":
            with trio.move_on_after(float(scope["query_string"])):
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self.flood, send)
                    await receive()
                    nursery.cancel_scope.cancel()
            return None
        while (message := await receive())["type"] == "websocket.receive":
            self.messages.append(message)
            await send({**message, "type": "websocket.send"})
        return None

    async def flood(self, send):
        while True:
            await send({"type": "websocket.send", "bytes": bytes(1 << 20)})

    async def dial(self, data):
        stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        await stream.send_all(data)
        return stream

    def open_sockets(self):
        return [c for c in psutil.Process().net_connections() if c.laddr.port == self.port and c.raddr]


@asynccontextmanager
async def serving(tls=None, drain=20, **patience):
    site, sock = Site(), bind("127.0.0.1", 0)
    site.port = sock.getsockname()[1]
    site.url = f"http://127.0.0.1:{site.port}"
    serve = partial(serve_http, tls=tls, max_websocket_message=LIMIT, stopping=site.stopping, drain_seconds=drain)
    with trio.fail_after(15), structlog.testing.capture_logs() as site.logs:
        async with trio.open_nursery() as nursery:
            await nursery.start(partial(serve, site, sock, patience=Patience(**patience)))
            yield site
            site.stopping.set()


def client(**options):
    return httpx.AsyncClient(trust_env=False, timeout=15, **{"verify": False, **options})


async def until_closed(stream):
    async with stream:
        return b"".join([data async for data in stream])


async def still_serves(site):
    answer = await until_closed(await site.dial(b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"))
    return answer.endswith(b"ok")
