"""A system-call filter for what neither namespaces nor Landlock cover: socket families and the kernel's keyrings."""

import errno
import platform
import socket
import struct
import sys
from collections.abc import Collection
from typing import NamedTuple


class _Calls(NamedTuple):
    architecture: int
    socket: int
    socketpair: int
    keyring: tuple[int, ...]
    shared_memory: tuple[int, ...]  # System V IPC and POSIX message queues, which no path names.


_GENERIC = (198, 199, (217, 218, 219), (180, 181, *range(186, 198)))
_MACHINES = {
    "x86_64": _Calls(0xC000003E, 41, 53, (248, 249, 250), (29, 30, 31, *range(64, 72), 220, 240, 241)),
    "aarch64": _Calls(0xC00000B7, *_GENERIC),
    "riscv64": _Calls(0xC00000F3, *_GENERIC),
}
_IO_URING_SETUP = 425  # A ring can open sockets without the system call.
_X32 = 0x40000000

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000


def is_supported() -> bool:
    return platform.machine() in _MACHINES and sys.maxsize > 2**32


def build_filter(*, families: Collection[int] | None, unix: bool, ipc: bool) -> bytes:
    """Allows sockets of `families` (None for all), Unix sockets if `unix`, and System V IPC if `ipc`."""
    calls = _MACHINES[platform.machine()]
    allow, deny, absent = (
        _step(_RETURN, verdict) for verdict in (_ALLOW, _ERRNO | errno.EACCES, _ERRNO | errno.ENOSYS)
    )
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, calls.architecture, yes=1), absent]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32, no=1), absent]
    for number in (_IO_URING_SETUP, *calls.keyring, *(() if ipc else calls.shared_memory)):
        steps += _when(number, absent)

    opening = [_step(_LOAD, _FIRST_ARGUMENT), *_when(socket.AF_UNIX, allow if unix else deny)]
    for family in families or ():
        opening += _when(family, allow)
    opening.append(allow if families is None else _step(_RETURN, _ERRNO | errno.ENETUNREACH))
    steps += _when(calls.socket, *opening)
    if not unix:
        # Runtimes need connected pairs. One half of a datagram pair could still be pointed at any address.
        connected = [*_when(socket.SOCK_STREAM, allow), *_when(socket.SOCK_SEQPACKET, allow)]
        steps += _when(calls.socketpair, _step(_LOAD, _SECOND_ARGUMENT), _step(_AND, 0xF), *connected, deny)
    return b"".join([*steps, allow])


def _when(value: int, *steps: bytes) -> list[bytes]:
    return [_step(_IF_EQUAL, value, no=len(steps)), *steps]


def _step(operation: int, value: int, *, yes: int = 0, no: int = 0) -> bytes:
    return struct.pack("HBBI", operation, yes, no, value)
