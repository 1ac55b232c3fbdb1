"""The one event loop on which a plugin's async functions run, in a thread of its own."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, TypeVar

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

T = TypeVar("T")
Backend = Literal["asyncio", "trio"]


class Loop:
    """Starts on first use, since importing an event loop would double the start-up time of a plain plugin."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._starting = threading.Lock()
        self._held = ExitStack()  # Never closed: the loop ends with the process.
        self._portal: BlockingPortal | None = None

    def start(self, function: Callable[[], Awaitable[T]]) -> Future[T]:
        """Cancelling the future cancels the task."""
        with self._starting:
            if self._portal is None:
                from anyio.from_thread import start_blocking_portal

                self._portal = self._held.enter_context(start_blocking_portal(self._backend))
        return self._portal.start_task_soon(_contained, function)


async def _contained(function: Callable[[], Awaitable[T]]) -> T:
    """`sys.exit` in one task, as a command-line library may call it, must not take down the loop of all."""
    try:
        return await function()
    except SystemExit as stop:
        raise RuntimeError(f"The function tried to exit with {stop.code!r}.") from stop


async def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Awaits a blocking function."""
    from anyio import to_thread

    return await to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
