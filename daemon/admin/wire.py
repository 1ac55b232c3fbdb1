"""What both ends of an admin socket agree on.

A connection carries one exchange. The client sends the daemon's token and a `Petition`; the daemon sends any number
of `Step`s and then an `Outcome`. Each message is MessagePack after a four-byte length.

Each end checks the other's uid. The token is needed as well, because a provider has its runner's uid, and not every
sandbox can keep it from a socket. Every sandbox does hide the file that holds the token.
"""

import socket
import struct
import sys
from pathlib import Path
from typing import Literal

from gatepost.daemon.home import Home
from gatepost.protocol.codec import Codec, Message, Tagged, to_msgpack
from gatepost.protocol.errors import Problem
from gatepost.protocol.orders import Order
from gatepost.protocol.requests.names import Name

Daemon = Literal["hub", "runner"]

TOKEN_BYTES = 32
MAX_PETITION_BYTES = 32 * 1024 * 1024
LENGTH = struct.Struct("!I")


class Address(Message, frozen=True):
    """The hidden file. It names the socket, whose place depends on the daemon's uid and not on the client's."""

    socket: bytes
    token: bytes


class Petition(Message, frozen=True):
    owner: Name
    order: Order


class Step(Tagged, frozen=True):
    text: str


class Outcome(Tagged, frozen=True):
    body: bytes = b""
    problem: Problem | None = None


ADDRESS: Codec[Address] = Codec(Address)
PETITION: Codec[Petition] = Codec(Petition, binary=True)
RESPONSE: Codec[Step | Outcome] = Codec(Step | Outcome, binary=True)


def state_folder(home: Home, daemon: Daemon) -> Path:
    return home.hub if daemon == "hub" else home.device


def address_file(home: Home, daemon: Daemon) -> Path:
    return state_folder(home, daemon) / ".admin"


def framed(message: Message) -> bytes:
    data = to_msgpack(message)
    return LENGTH.pack(len(data)) + data


if sys.platform == "linux":
    PEER_OPTION = (socket.SOL_SOCKET, socket.SO_PEERCRED, 12)  # struct ucred: pid, uid, gid
else:
    PEER_OPTION = (0, socket.LOCAL_PEERCRED, 76)  # SOL_LOCAL, struct xucred: version, uid, groups


def peer_uid(credentials: bytes) -> int:
    """Reads what `getsockopt(*PEER_OPTION)` gave. The uid is second on both systems."""
    uid: int = struct.unpack_from("II", credentials)[1]
    return uid
