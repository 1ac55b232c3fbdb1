"""The blocking end of an admin socket. It imports little, since imports are most of a quick command's time."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from gatepost.daemon.home import Home
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order, Request, read

from . import wire


class Absent(Refusal):
    """No daemon took the request, so nothing was done."""

    def __init__(self, home: Home, daemon: str) -> None:
        cause = f"No {daemon} is running for {home.root} (channel {home.channel})."
        super().__init__(Code.NOT_RUNNING, cause, how_to_start(home, daemon))


def how_to_start(home: Home, daemon: str = "") -> str:
    """Judged by what the home has been used for."""
    has_hub, is_device = os.path.exists(home.hub), os.path.exists(home.enrolment)
    if is_device and not has_hub:
        return "Run this on the hub's host." if daemon == "hub" else "Start it with `gatepost runner`."
    if has_hub and not is_device:
        if daemon == "runner":
            return "Run this on a device, or make this machine one with `gatepost pair` and `gatepost enroll`."
        return "Start it with `gatepost hub`, or with `gatepost up` to make this machine a device too."
    return "Start it with `gatepost up`."


def ask(
    home: Home,
    daemon: wire.Daemon,
    request: Request,
    owner: str = "me",
    progress: Callable[[str], None] | None = None,
    timeout: float | None = None,
) -> bytes:
    """The answer as JSON. `timeout` bounds each silence; without one, the operation's own deadlines hold."""
    petition = wire.framed(wire.Petition(owner, _checked(request)))
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as incoming:
        connection.settimeout(timeout)
        try:
            token = _connect(connection, home, daemon)
            with suppress(BrokenPipeError, ConnectionResetError):  # It refused early, and says why below.
                connection.sendall(token + petition)
            while isinstance(response := _receive(incoming), wire.Step):
                if progress:
                    progress(response.text)
        except (EOFError, ConnectionResetError):
            raise Refusal(
                Code.TRANSPORT,
                f"The {daemon} stopped before it answered.",
                "See its log, and check whether the command took effect before you repeat it.",
            ) from None
        except TimeoutError:
            raise Refusal(
                Code.TRANSPORT, f"The {daemon} gave no answer within {timeout:g} s.", "See its log, or restart it."
            ) from None
    if response.problem:
        raise Refusal.of(response.problem)
    return response.body


def _checked(request: Request) -> Order:
    """A value that is out of bounds is the user's mistake. The daemon would blame the protocol."""
    order = Order.of(request)
    try:
        read(type(request), order.body)
    except Refusal as refusal:
        raise Refusal(Code.INVALID_REQUEST, f"A value is not allowed: {refusal.message.partition(': ')[2]}.") from None
    return order


def _connect(connection: socket.socket, home: Home, daemon: wire.Daemon) -> bytes:
    try:
        with wire.address_file(home, daemon).open("rb") as file:
            address = wire.ADDRESS.decode(file.read(4096))
            uid = os.fstat(file.fileno()).st_uid
        connection.connect(address.socket)
    except (FileNotFoundError, ConnectionRefusedError):
        raise Absent(home, daemon) from None
    except PermissionError:
        raise Refusal(
            Code.NOT_PERMITTED, f"{home.root} belongs to another user.", "Run the command as that user, or as root."
        ) from None
    if wire.peer_uid(connection.getsockopt(*wire.PEER_OPTION)) != uid:
        raise Refusal(
            Code.NOT_PERMITTED,
            f"Another user is listening at {os.fsdecode(address.socket)}.",
            f"Remove that socket, and start the {daemon} again.",
        )
    return address.token


def _receive(incoming: BinaryIO) -> wire.Step | wire.Outcome:
    (size,) = wire.LENGTH.unpack(_read(incoming, wire.LENGTH.size))
    return wire.RESPONSE.decode(_read(incoming, size))


def _read(incoming: BinaryIO, size: int) -> bytes:
    if len(data := incoming.read(size)) < size:
        raise EOFError
    return data
