"""What every daemon does around its work: logs, the lock, signals, and notices to systemd."""

import ctypes
import fcntl
import gc
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Protocol, TypeVar

import structlog
import trio

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal

from .actors.supervisor import Actor, sole_refusal
from .admin.inert import inert, inert_lines
from .admin.wire import Daemon, state_folder
from .home import Home, private_folder
from .service.notify import notify, watchdog_interval
from .settings import Settings

log = structlog.get_logger()

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Running(Protocol):
    @property
    def supervisor(self) -> Actor: ...

    async def reload(self) -> None: ...


R = TypeVar("R", bound=Running)


def run_daemon(
    home: Home,
    settings: Settings,
    name: Daemon,
    open_daemon: Callable[[Home, Settings], AbstractAsyncContextManager[R]],
    announce: Callable[[R], None],
) -> None:
    """Runs until SIGTERM or SIGINT, then drains. A signal before it is ready, or a second one, cuts it short."""
    configure_logs(settings, name)
    life = _Life()

    async def serve() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(life.obey, signals, nursery)
                async with open_daemon(home, settings) as daemon:
                    life.daemon = daemon
                    _tune_interpreter()
                    announce(daemon)
                    notify("READY=1")
                    await life.feed_watchdog(daemon)
                    notify("STOPPING=1")
                    log.info("draining")
                nursery.cancel_scope.cancel()

    with sole_daemon(home, name):
        try:
            with sole_refusal():
                trio.run(serve)
        except ExceptionGroup as group:
            first: Exception = group
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if isinstance(first, OSError) and not life.daemon:
                raise first from None
            log.exception("stopping on a fault")
            raise Refusal(Code.INTERNAL, f"The {name} stopped on a fault: {first!r}") from None


def _tune_interpreter() -> None:
    gc.freeze()  # What start-up made lives for ever, so no collection need walk it again.
    sys.setswitchinterval(0.001)  # A busy event loop must not keep the journal's thread waiting.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # glibc would give each megabyte buffer back to the kernel, and fault it in again for the next copy.
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


class _Life:
    def __init__(self) -> None:
        self.daemon: Running | None = None
        self._serving = trio.CancelScope()

    async def obey(self, signals: AsyncIterator[int], nursery: trio.Nursery) -> None:
        async for number in signals:
            serving = None if self._serving.cancel_called else self.daemon
            if number != signal.SIGHUP:
                (self._serving if serving else nursery.cancel_scope).cancel()
            elif serving:
                nursery.start_soon(self._reload, serving)

    async def feed_watchdog(self, daemon: Running) -> None:
        """Returns when it is time to drain. While an actor is stuck, systemd hears nothing, and so restarts us."""
        interval = watchdog_interval() or 60
        with self._serving:
            while True:
                if stuck := daemon.supervisor.stuck():
                    log.error("actors have stopped reading their mailboxes", actors=stuck)
                else:
                    notify("WATCHDOG=1")
                await trio.sleep(interval)

    async def _reload(self, daemon: Running) -> None:
        try:
            await daemon.reload()
            log.info("reloaded")
        except (Refusal, OSError) as error:
            log.error("the reload failed, and nothing has changed", cause=str(error))


@contextmanager
def sole_daemon(home: Home, name: Daemon) -> Iterator[None]:
    """The kernel drops the lock when its holder ends, however that happens, so there is never a stale one."""
    with (private_folder(state_folder(home, name)) / "daemon.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise Refusal(
                Code.ALREADY_RUNNING,
                f"A {name} is already running for {home.root} (channel {home.channel}), as process {lock.read()}.",
                "Use that one, stop it, or choose another GATEPOST_HOME.",
            ) from None
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        yield


def stop_with_parent() -> None:
    """Sends this process SIGTERM once its standard input closes, as a parent's pipe does even after `kill -9`."""

    def watch() -> None:
        while os.read(0, 64):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def configure_logs(settings: Settings, name: Daemon) -> None:
    """Tracebacks are plain: a richer kind would show local variables, and with them secrets."""
    as_json = settings.log_format == "json"

    def render(logger: object, level: str, event: structlog.typing.EventDict) -> str:
        at, what = event.pop("timestamp"), event.pop("event")
        if as_json:
            own = {"timestamp": at, "level": level, "daemon": name, "event": what}
            return json.dumps(own | dict(event), default=str)
        trace = "".join(f"\n  {line}" for line in event.pop("exception", "").splitlines())
        details = "".join(f" {key}={_word(str(value))}" for key, value in event.items())
        return inert(f"{at} {name:<6} {level:<7} {what}{details}") + inert_lines(trace)

    structlog.configure(
        processors=[
            structlog.processors.TimeStamper("iso" if as_json else "%Y-%m-%d %H:%M:%S", utc=as_json),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Libraries()], force=True)


def _word(text: str) -> str:
    return text if text and " " not in text and '"' not in text else to_json(inert(text)).decode()


class _Libraries(logging.Handler):
    """Puts libraries' warnings in the same log, in the same format."""

    def emit(self, record: logging.LogRecord) -> None:
        write = log.warning if record.levelno <= logging.WARNING else log.error
        write(record.getMessage(), library=record.name, exc_info=record.exc_info)
