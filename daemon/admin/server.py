"""A daemon's end of its admin socket."""

import hmac
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog
import trio

from gatepost.daemon.actors.supervisor import sole_refusal
from gatepost.daemon.home import Home, private_folder, write_private
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order

from . import wire

log = structlog.get_logger()

Progress = Callable[[str], None]
"""Tells the client what is under way. It never waits: a line that the client is too slow for is dropped."""
Handle = Callable[[str, Order, Progress], Awaitable[bytes]]

_SOCKET_SECONDS = 30
_GONE = (trio.BrokenResourceError, trio.TooSlowError, OSError)


async def serve_admin(
    home: Home, name: wire.Daemon, handle: Handle, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Serves until cancelled. A client that hangs up does not cancel its operation, so none is left half done."""
    path = home.make_sockets_folder() / f"{name}.sock"
    address = wire.Address(os.fsencode(path), secrets.token_bytes(wire.TOKEN_BYTES))
    file = wire.address_file(home, name)
    private_folder(file.parent)
    path.unlink(missing_ok=True)
    with trio.socket.socket(trio.socket.AF_UNIX) as listener:
        try:
            await listener.bind(address.socket)
            listener.listen()
            write_private(file, wire.ADDRESS.encode(address))
            task_status.started()
            await trio.serve_listeners(partial(_serve_client, address.token, handle), [trio.SocketListener(listener)])
        finally:
            file.unlink(missing_ok=True)
            path.unlink(missing_ok=True)


async def _serve_client(token: bytes, handle: Handle, stream: trio.SocketStream) -> None:
    try:
        with trio.fail_after(_SOCKET_SECONDS):
            petition = await _read_petition(stream, token)
    except _GONE:
        return
    except Refusal as refusal:
        await _send(stream, wire.Outcome(problem=refusal.problem))
        return

    sender, steps = trio.open_memory_channel[str](64)

    def progress(text: str) -> None:
        with suppress(trio.WouldBlock, trio.ClosedResourceError):
            sender.send_nowait(text)

    async def relay() -> None:
        async for text in steps:
            await _send(stream, wire.Step(text))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay)
        with sender:
            outcome = await _run(handle, petition, progress)
    await _send(stream, outcome)


async def _read_petition(stream: trio.SocketStream, token: bytes) -> wire.Petition:
    if wire.peer_uid(stream.getsockopt(*wire.PEER_OPTION)) not in (0, os.getuid()):
        raise Refusal(Code.UNAUTHORIZED, "This daemon belongs to another user.", "Run the command as that user.")
    if not hmac.compare_digest(await _read(stream, wire.TOKEN_BYTES), token):
        raise Refusal(Code.UNAUTHORIZED, "That is not this daemon's admin token.", "Run the command again.")
    (size,) = wire.LENGTH.unpack(await _read(stream, wire.LENGTH.size))
    if size > wire.MAX_PETITION_BYTES:
        raise Refusal(
            Code.TOO_LARGE, f"An admin request can have at most {wire.MAX_PETITION_BYTES} bytes.", "Send less."
        )
    return wire.PETITION.decode(await _read(stream, size))


async def _read(stream: trio.SocketStream, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := await stream.receive_some(min(size - len(data), 1 << 18))):
            raise Refusal(Code.PROTOCOL, "The admin request is cut short.")
        data += part
    return bytes(data)


async def _run(handle: Handle, petition: wire.Petition, progress: Progress) -> wire.Outcome:
    try:
        with sole_refusal():
            return wire.Outcome(await handle(petition.owner, petition.order, progress))
    except Refusal as refusal:
        return wire.Outcome(problem=refusal.problem)
    except OSError as error:
        return wire.Outcome(problem=Refusal(Code.SYSTEM_ERROR, f"{error}.").problem)
    except Exception:
        log.exception("operation failed", operation=petition.order.operation)
        return wire.Outcome(problem=Refusal(Code.INTERNAL).problem)


async def _send(stream: trio.SocketStream, message: wire.Step | wire.Outcome) -> None:
    try:
        with trio.fail_after(_SOCKET_SECONDS):
            await stream.send_all(wire.framed(message))
    except (*_GONE, trio.ClosedResourceError):
        await stream.aclose()
