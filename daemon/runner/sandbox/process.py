"""The runner's side of a warden: starts one, and holds its lifeline while the provider runs."""

import marshal
import os
import socket
import struct
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from gatepost.protocol.errors import Code, Refusal

from .mechanism import Confinement

_WARDEN = os.path.realpath(Path(__file__).with_name("warden.py"))
_LONGEST_START = 30
_LONGEST_END = 10
_FAILURES = {
    b"folder": (Code.COMMAND_NOT_FOUND, "The plugin's working folder cannot be entered"),
    b"confine": (Code.SANDBOX_UNAVAILABLE, "The kernel refused to confine the plugin"),
    b"program": (Code.COMMAND_NOT_FOUND, "The plugin's program or its interpreter cannot be run"),
}


class Process:
    """A running provider."""

    def __init__(self, warden: trio.Process, pid: int) -> None:
        assert warden.stdin and warden.stdout and warden.stderr
        self.pid = pid  # The provider's own, as the host sees it.
        self.stdin: trio.abc.SendStream = warden.stdin
        self.stdout: trio.abc.ReceiveStream = warden.stdout
        self.stderr: trio.abc.ReceiveStream = warden.stderr
        self._warden = warden

    async def wait(self) -> int:
        """Its exit status, or 128 plus the signal that ended it. By then its descendants have ended too."""
        status = await self._warden.wait()
        return status if status >= 0 else 128 - status


@asynccontextmanager
async def open_process(
    argv: Sequence[str], environment: Mapping[str, str], cwd: Path, confinement: Confinement, pass_fds: Sequence[int]
) -> AsyncIterator[Process]:
    """However the block is left, cancellation included, the whole tree has ended and the streams are closed."""
    plan = marshal.dumps(
        (
            [os.fsencode(word) for word in (*confinement.around_provider, *argv)],
            {os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
            os.fsencode(cwd),
            tuple(pass_fds),
            confinement.ruleset,
            confinement.rules,
            confinement.seccomp,
        )
    )
    ours, theirs = socket.socketpair()
    with trio.socket.from_stdlib_socket(ours) as lifeline:
        with theirs:
            if sys.platform == "linux":
                lifeline.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            python = os.path.realpath(sys.executable)
            try:
                warden = await trio.lowlevel.open_process(
                    [*confinement.around_warden, python, "-I", "-S", _WARDEN, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=(theirs.fileno(), *pass_fds),
                    env={},
                    cwd="/",
                    start_new_session=True,  # A signal to the runner's whole group must leave it to clean up.
                )
            except OSError as error:
                raise Refusal(Code.SYSTEM_ERROR, f"No process could be started: {error.strerror}.") from error
        assert warden.stdin and warden.stdout and warden.stderr
        try:
            yield Process(warden, await _start(lifeline, plan, warden.stderr))
        finally:
            with trio.CancelScope(shield=True):
                await warden.stdin.aclose()
                lifeline.close()
                with trio.move_on_after(_LONGEST_END):
                    await warden.wait()
                warden.kill()
                await warden.wait()
                await warden.stdout.aclose()
                await warden.stderr.aclose()


async def _start(lifeline: trio.socket.SocketType, plan: bytes, stderr: trio.abc.ReceiveStream) -> int:
    said, complaint, pid = b"", b"", 0
    with trio.move_on_after(_LONGEST_START):
        with suppress(ConnectionError, trio.BrokenResourceError):
            await trio.SocketStream(lifeline).send_all(plan)
            while not said.endswith(b"running\n"):
                data, credentials, _, _ = await lifeline.recvmsg(256, socket.CMSG_SPACE(12))
                if not data:
                    break
                if not said:  # The kernel translates the sender's pid out of its namespace.
                    pid = struct.unpack_from("i", credentials[0][2])[0] if credentials else int(data.split()[1])
                said += data
        match said.split()[2:]:
            case [b"running"]:
                return pid
            case [b"failed", step, number, *_]:
                code, cause = _FAILURES[step]
                raise Refusal(code, f"{cause}: {os.strerror(int(number))}.")
        complaint = bytes(await stderr.receive_some())
    reason = complaint.decode(errors="replace").strip() or "it gave no answer"
    raise Refusal(Code.SANDBOX_UNAVAILABLE, f"The sandbox did not start: {reason}")
