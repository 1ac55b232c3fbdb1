"""Outbound WebSockets.

trio-websocket's own dialling knows no proxy, shows a bad certificate as a timeout, and waits long for a dead peer to
say goodbye. So we make the stream ourselves, hand it over for the WebSocket protocol alone, and watch its reader.
"""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import cast

import h11
import httpx
import msgspec
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream
from wsproto.utilities import LocalProtocolError

from gatepost.capabilities.trust import is_loopback
from gatepost.protocol.codec import MALFORMED
from gatepost.protocol.errors import Code, Problem, Refusal

from .outbound import proxy_for, tls_context, transport_refusal

CONNECT_SECONDS = 15
_GOODBYE_SECONDS = 0.25
_PROTOCOL_CLOSURES = (1002, 1007, 1009)  # A malformed frame, bad UTF-8, a message past the limit.
_CHECK_PROXY = "Check HTTPS_PROXY and its credentials, or add the host to NO_PROXY."
_PORTS = {"ws": 80, "http": 80, "wss": 443, "https": 443}


@asynccontextmanager
async def open_websocket(
    url: str, *, headers: Iterable[tuple[str | bytes, str | bytes]] = (), max_message_size: int
) -> AsyncIterator[WebSocketConnection]:
    """Connects, by way of `HTTPS_PROXY` for a `wss` URL.

    Whatever goes wrong with the connection leaves as a `Refusal`, including a `ConnectionClosed` that the body lets
    through. The body's own single error leaves as it is. No message shows the URL's query, which may hold a ticket.
    """
    target = _parse(url, ("ws", "wss"), "The WebSocket's address")
    peer = target.netloc.decode()
    if target.scheme == "ws" and not is_loopback(target.host):
        raise Refusal(Code.TRANSPORT, f"{peer} is not on loopback, so it needs TLS.", "Use a wss:// address.")
    try:
        async with AsyncExitStack() as closing, trio.open_nursery() as nursery:
            reader = _Reader(nursery, peer)
            with trio.move_on_after(CONNECT_SECONDS) as connecting:
                connection = await wrap_client_stream(
                    cast(trio.Nursery, reader),
                    await _dial(target, closing),  # type: ignore[arg-type]  # Any stream will do.
                    peer,
                    target.raw_path.decode(),
                    extra_headers=httpx.Headers(list(headers)).raw,  # type: ignore[arg-type]
                    max_message_size=max_message_size,
                    receive_buffer_size=1 << 16,
                )
            if connecting.cancelled_caught:
                raise Refusal(Code.TRANSPORT, f"{peer} did not answer within {CONNECT_SECONDS} s.")
            reader.connected = True
            yield connection
            with trio.move_on_after(_GOODBYE_SECONDS):
                await connection.aclose()
            nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        error = _cause(group, peer)
    raise error


class _Reader:
    """Stands in for the nursery that runs the connection's reader, to tell its errors from the body's."""

    def __init__(self, nursery: trio.Nursery, peer: str) -> None:
        self._nursery = nursery
        self._peer = peer
        self.connected = False

    def start_soon(self, read: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(self._watch, read)

    async def _watch(self, read: Callable[[], Awaitable[None]]) -> None:
        try:
            await read()
        except ConnectionRejected as rejection:
            raise _rejected(rejection, self._peer) from None
        except ConnectionClosed:
            pass
        except Exception as error:
            raise Refusal(Code.PROTOCOL, f"{self._peer} broke the WebSocket protocol: {error!r}.") from None
        if not self.connected:
            raise Refusal(Code.TRANSPORT, f"{self._peer} did not complete the WebSocket handshake.")


def _rejected(rejection: ConnectionRejected, peer: str) -> Refusal:
    with suppress(*MALFORMED):
        return Refusal.of(msgspec.json.decode(rejection.body or b"", type=Problem))
    passing = rejection.status_code >= 500 or rejection.status_code in (408, 429)
    message = f"{peer} answered the WebSocket handshake with HTTP {rejection.status_code}."
    return Refusal(Code.TRANSPORT if passing else Code.PROTOCOL, message)


def _cause(group: BaseExceptionGroup[BaseException], peer: str) -> BaseException:
    """Tasks that share a connection all see it close, which is one fault, and often the result of another."""
    closures, others = group.split((ConnectionClosed, LocalProtocolError))
    if others:
        errors = [error for error in _leaves(others) if not isinstance(error, trio.Cancelled)]
        return errors[0] if len(errors) == 1 else others
    reason = getattr(_leaves(closures or group)[0], "reason", None)
    if reason is None:
        return Refusal(Code.TRANSPORT, f"The connection to {peer} closed.")
    code = Code.PROTOCOL if reason.code in _PROTOCOL_CLOSURES else Code.TRANSPORT
    return Refusal(code, f"The connection to {peer} closed ({int(reason.code)}, {reason.reason or reason.name!r}).")


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


async def _dial(target: httpx.URL, closing: AsyncExitStack) -> trio.abc.Stream:
    address = proxy_for(str(target))
    proxy = _parse(address, ("http", "https"), "HTTPS_PROXY") if address else None
    hop = proxy or target
    try:
        # trio sets TCP_NODELAY on every SocketStream.
        stream: trio.abc.Stream = await trio.open_tcp_stream(hop.raw_host, _port(hop))
        closing.push_async_callback(trio.aclose_forcefully, stream)
        if proxy:
            stream = await _secure(stream, proxy)
            await _tunnel(stream, proxy, target)
            hop = target
        return await _secure(stream, target)
    except (OSError, trio.BrokenResourceError, h11.RemoteProtocolError) as error:
        refusal = transport_refusal(error, str(hop))
        if hop is proxy:
            refusal = Refusal(Code.TRANSPORT, f"The proxy failed. {refusal.message}", _CHECK_PROXY)
        raise refusal from None


async def _secure(stream: trio.abc.Stream, url: httpx.URL) -> trio.abc.Stream:
    if url.scheme not in ("https", "wss"):
        return stream
    secured = trio.SSLStream(stream, tls_context(), server_hostname=url.raw_host.decode(), https_compatible=True)
    await secured.do_handshake()
    return secured


async def _tunnel(stream: trio.abc.Stream, proxy: httpx.URL, target: httpx.URL) -> None:
    host = target.raw_host.decode()
    authority = f"[{host}]:{_port(target)}" if ":" in host else f"{host}:{_port(target)}"
    headers = [("Host", authority)]
    if proxy.userinfo:
        credentials = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        headers.append(("Proxy-Authorization", f"Basic {credentials}"))
    http = h11.Connection(h11.CLIENT)
    await stream.send_all(http.send(h11.Request(method="CONNECT", target=authority, headers=headers)))
    while not isinstance(answer := http.next_event(), h11.Response):
        if answer is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some()))
    if answer.status_code // 100 != 2:
        message = f"The proxy {proxy.netloc.decode()} answered HTTP {answer.status_code} for {authority}."
        raise Refusal(Code.TRANSPORT, message, _CHECK_PROXY)


def _parse(text: str, schemes: tuple[str, str], what: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text)
        if url.scheme in schemes and url.host and 0 < _port(url) < 65536:
            return url
    raise Refusal(Code.TRANSPORT, f"{what} is not a valid {schemes[0]}:// or {schemes[1]}:// URL.", "Correct it.")


def _port(url: httpx.URL) -> int:
    return url.port or _PORTS[url.scheme]
