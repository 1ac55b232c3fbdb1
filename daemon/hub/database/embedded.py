"""The PostgreSQL server that a hub with no DSN runs for itself.

Two locks make a start safe after any crash. The hub alone holds `hub.lock`. Every process of the server inherits
`server.lock`, so once that can be taken none is left, whatever a pid file says.

The server's standard input is a pipe from the hub, on which a shell waits. When the pipe closes, because the hub
stopped or was killed, the shell asks the server for a fast shutdown.
"""

import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import structlog
import trio
from psycopg.conninfo import make_conninfo

from gatepost.daemon.home import private_folder, write_private
from gatepost.protocol.errors import Code, Refusal

from .programs import find_account, find_programs

log = structlog.get_logger()

_USER, _PORT = "gatepost", 5432
_TETHER = '{ (trap "" INT; read _ <&9; kill -INT 0) >/dev/null 2>&1 & } 9<&0; exec "$@" </dev/null'
_SETTINGS = {
    "listen_addresses": "",
    "port": _PORT,
    "unix_socket_permissions": "0700",
    "shared_buffers": "32MB",
    "max_wal_size": "256MB",
    "max_logical_replication_workers": 0,
    "max_parallel_workers": 0,
    "dynamic_shared_memory_type": "mmap",  # systemd-logind empties /dev/shm at logout.
    "log_min_messages": "fatal",  # An ordinary error's text can quote a row.
    "log_min_error_statement": "panic",
}
_STOP_SECONDS = 20


def embedded_dsn(folder: Path, sockets: Path) -> str:
    try:
        password = (folder / "password").read_text()
    except FileNotFoundError:
        raise Refusal(Code.NOT_RUNNING, f"There is no embedded database in {folder}.") from None
    return make_conninfo(host=str(sockets / "pg"), port=_PORT, user=_USER, password=password, dbname="postgres")


async def serve_embedded(
    folder: Path, sockets: Path, *, task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED
) -> None:
    """Starts with the DSN, and keeps the server running. Cancelling stops it cleanly."""
    private_folder(folder)
    private_folder(sockets)
    with (folder / "hub.lock").open("ab") as lock:
        if not _take(lock):
            raise Refusal(Code.ALREADY_RUNNING, f"Another hub uses the database in {folder}.")
        server = await trio.to_thread.run_sync(_Server, folder, sockets / "pg")
        if not server.data.exists():
            await server.create()
        started, pause = False, 0.05
        while True:
            began = trio.current_time()
            try:
                async with server.running() as process:
                    if not started:
                        started = True
                        task_status.started(embedded_dsn(folder, sockets))
                    log.warning("PostgreSQL ended, and will be restarted", status=await process.wait())
            except (Refusal, OSError) as error:
                if not started:
                    raise
                log.error("PostgreSQL did not restart", cause=str(error))
            pause = 0.05 if trio.current_time() - began > 10 else min(pause * 2, 5)
            await trio.sleep(pause)


class _Server:
    def __init__(self, folder: Path, sockets: Path) -> None:
        self.data = folder / "data"
        self._folder, self._sockets, self._log = folder, sockets, folder / "postgres.log"
        self._programs, self._account = find_programs(self.data), find_account()

    async def create(self) -> None:
        """Makes the data folder under another name, so that one with the real name is always whole."""
        draft, password = self._folder / "data.draft", secrets.token_hex(24).encode()
        async with self._alone() as lock:
            shutil.rmtree(draft, ignore_errors=True)
            with self._handed(draft) as (path, handles), tempfile.TemporaryFile(dir=self._folder) as secret:
                os.pwrite(secret.fileno(), password, 0)
                os.fchown(secret.fileno(), self._account.uid, -1)
                arguments = [f"--pgdata={path}", f"--username={_USER}", f"--pwfile=/dev/fd/{secret.fileno()}"]
                arguments += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--data-checksums"]
                async with self._run("initdb", arguments, [lock.fileno(), secret.fileno(), *handles]) as process:
                    if await process.wait():
                        raise self._failure("initdb failed")
            write_private(self._folder / "password", password)
            draft.rename(self.data)
            write_private(self._log, b"")  # This also flushes the folder, and with it the new name.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[trio.Process]:
        """Enters once the server accepts connections."""
        async with self._alone() as lock:
            pid_file = self.data / "postmaster.pid"
            pid_file.unlink(missing_ok=True)
            (self._sockets / f".s.PGSQL.{_PORT}.lock").unlink(missing_ok=True)
            with self._handed(self.data) as (data, first), self._handed(self._sockets) as (sockets, second):
                settings = {**_SETTINGS, "unix_socket_directories": '"' + sockets.replace('"', '""') + '"'}
                arguments = ["-D", data, *(f"--{name}={value}" for name, value in settings.items())]
                async with self._run("postgres", arguments, [lock.fileno(), *first, *second]) as process:
                    while not _is_ready(pid_file):
                        if process.returncode is not None:
                            raise self._failure("PostgreSQL did not start")
                        await trio.sleep(0.005)
                    yield process

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[IO[bytes]]:
        """Enters once no process of an earlier server is left."""
        with (self._folder / "server.lock").open("ab") as lock:
            began = trio.current_time()
            while not _take(lock):
                waited = trio.current_time() - began
                if waited > 60:
                    raise Refusal(Code.ALREADY_RUNNING, f"An earlier PostgreSQL still uses {self.data}.", "End it.")
                if waited > 1:
                    self._kill_stragglers()
                await trio.sleep(0.02)
            yield lock

    def _kill_stragglers(self) -> None:
        """A busy backend does not notice that its postmaster has died. With no /proc, its statement's deadline does."""
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "comm").read_bytes() == b"postgres\n" and (process / "cwd").samefile(self.data):
                    os.kill(int(process.name), signal.SIGKILL)

    @contextmanager
    def _handed(self, folder: Path) -> Iterator[tuple[str, list[int]]]:
        """Gives the server a folder: the path by which it can reach it, and the descriptors that this needs."""
        folder.mkdir(mode=0o700, exist_ok=True)
        self._account.adopt(folder)
        if not self._account.borrowed:
            yield str(folder.absolute()), []
            return
        with ExitStack() as stack:
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            yield f"/proc/self/fd/{handle}", [handle]

    @asynccontextmanager
    async def _run(self, program: str, arguments: list[str], handles: list[int]) -> AsyncIterator[trio.Process]:
        account = self._account
        identity: dict[str, Any] = {"user": account.uid, "group": account.gid, "extra_groups": []}
        with self._log.open("wb") as output:
            process = await trio.lowlevel.open_process(
                ["/bin/sh", "-c", _TETHER, "sh", *account.prefix, str(self._programs / program), *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=handles,
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
                start_new_session=True,  # Ctrl-C must reach the hub alone, which drains before it stops the server.
                **(identity if account.borrowed else {}),
            )
        try:
            yield process
        finally:
            with trio.CancelScope(shield=True):
                assert process.stdin is not None
                await process.stdin.aclose()
                with trio.move_on_after(_STOP_SECONDS):
                    await process.wait()
                process.kill()
                await process.wait()

    def _failure(self, what: str) -> Refusal:
        said = " ".join(self._log.read_text(errors="replace").splitlines()[-4:])
        return Refusal(Code.DATABASE_UNAVAILABLE, f"{what}: {said}", "Remove the cause, or give the hub --database.")


def _is_ready(pid_file: Path) -> bool:
    try:
        return pid_file.read_bytes().rstrip().endswith(b"\nready")
    except FileNotFoundError:
        return False


def _take(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
