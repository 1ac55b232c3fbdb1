"""The hub's HTTP server: one port, served by hypercorn's streams behind the guard."""

import errno
import logging
import math
import resource
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import structlog
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.lifespan import Lifespan
from hypercorn.trio.worker_context import WorkerContext

from gatepost.protocol.errors import Code, Refusal

from .asgi import Asgi
from .commons import Commons
from .guard import Connection, Patience, Stream

log = structlog.get_logger()

_BACKLOG = 4096
_ACCEPTS_A_ROUND = 8
_PATIENCE = Patience()
_MOST_DESCRIPTORS = 65_536
_MACOS_DESCRIPTORS = 10_240  # Its OPEN_MAX. It may refuse more, even where the hard limit is infinite.
_OWN_DESCRIPTORS = 96  # For the database, the admin socket and files.


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 picks a free one."""
    host = host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, OverflowError, TypeError, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise Refusal(Code.ALREADY_RUNNING, f"Port {port} of {host} is in use.") from None
        raise Refusal(Code.SETTING_INVALID, f"The hub cannot listen on port {port} of {host}: {error}") from None


async def serve_http(
    app: Asgi,
    sock: socket.socket,
    *,
    tls: tuple[Path, Path] | None,
    max_websocket_message: int,
    stopping: trio.Event,
    drain_seconds: float,
    max_held_bytes: int = 128 << 20,
    patience: Patience = _PATIENCE,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serves until `stopping` is set, then closes the port and gives open requests `drain_seconds` to finish.

    `tls` is a certificate chain and its key.
    """
    config = Config.from_mapping(
        errorlog=logging.getLogger("hypercorn"),
        websocket_max_message_size=max_websocket_message,
    )
    context, state = WorkerContext(None), cast(Any, {})
    connections: set[Connection] = set()
    commons, descriptors, warned_at = Commons(max_held_bytes), _raise_descriptor_limit(), -math.inf

    async def serve_connection(accepted: socket.socket) -> None:
        nonlocal warned_at
        raw = trio.socket.from_stdlib_socket(accepted)
        try:
            if len(connections) >= descriptors - _OWN_DESCRIPTORS:
                if trio.current_time() > warned_at + 60:
                    warned_at = trio.current_time()
                    log.warning("New connections are closed, as the limit on open files is near", limit=descriptors)
                return
            tcp = trio.SocketStream(raw)
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            stream: Stream = trio.SSLStream(tcp, secure, server_side=True, https_compatible=True) if secure else tcp
            connections.add(connection := Connection(app, config, context, state, commons, stream, patience))
            try:
                await connection.serve()
            finally:
                connections.remove(connection)
        except OSError:
            pass  # It was reset before we could ask its address.
        except Exception:
            log.exception("A connection failed")
        finally:
            raw.close()

    with sock:
        secure = _tls_context(*tls) if tls else None
        lifespan = Lifespan(ASGIWrapper(cast(Any, app)), config, state)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(commons.turnstile.serve)
            await nursery.start(lifespan.handle_lifespan)
            with suppress(trio.ClosedResourceError, trio.BrokenResourceError):  # An app may ignore the lifespan.
                await lifespan.wait_for_startup()
            async with trio.open_nursery() as handlers:
                async with trio.open_nursery() as accepting:
                    accepting.start_soon(_accept, sock, lambda new: handlers.start_soon(serve_connection, new))
                    task_status.started()
                    await stopping.wait()
                    accepting.cancel_scope.cancel()
                sock.close()
                await context.terminated.set()
                for connection in connections:
                    connection.close_if_idle()
                handlers.cancel_scope.relative_deadline = drain_seconds
            with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
                await lifespan.wait_for_shutdown()
            nursery.cancel_scope.cancel()


async def _accept(sock: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    """trio takes one connection a round. A crowd would then wait in the kernel, where no link can overtake it."""
    sock.setblocking(False)
    while True:
        await trio.lowlevel.wait_readable(sock)
        try:
            for _ in range(_ACCEPTS_A_ROUND):
                serve(sock.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            log.warning("A connection cannot be accepted", cause=error.strerror)
            await trio.sleep(0.1)


def _raise_descriptor_limit() -> int:
    """A shell's soft limit is often 256 or 1,024, and each device takes one."""
    soft, hard = (
        _MOST_DESCRIPTORS if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    wanted = min(hard, _MACOS_DESCRIPTORS if sys.platform == "darwin" else _MOST_DESCRIPTORS)
    if soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    return max(soft, wanted)


def _tls_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would prompt for one.
    except OSError as error:
        raise Refusal(
            Code.FILE_INVALID,
            f"The TLS certificate {certificate} and key {key} cannot be used: {error.strerror}",
            "Give a readable PEM certificate chain and its own key, with no passphrase.",
        ) from None
    return context
