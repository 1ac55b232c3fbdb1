"""The client for code with no event loop."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .operations import AsyncClient, Paged
from .waiters import thread_waiter

P = ParamSpec("P")
T = TypeVar("T")


class _Blocking(AsyncClient):
    _make_waiter = staticmethod(thread_waiter)


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise AssertionError("An operation awaited something other than its waiter.")


def _blocking(
    operation: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _run(operation(self._operations, *arguments, **options))

    wraps(operation)(method)
    return method


class Client:
    """An agent's client of a hub, with the methods of `AsyncClient`. Any number of threads can share it."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._operations = _Blocking(url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. Calls that the hub has admitted go on."""
        self._operations.close()

    def refresh(self, held: Paged) -> Paged:
        """Freezes the session's tools anew, and gives the session or claim with those."""
        return _run(self._operations.refresh(held))

    tools = _blocking(AsyncClient.tools)
    call = _blocking(AsyncClient.call)
    wait = _blocking(AsyncClient.wait)
    cancel = _blocking(AsyncClient.cancel)
    artifact = _blocking(AsyncClient.artifact)
    new_session = _blocking(AsyncClient.new_session)
    session = _blocking(AsyncClient.session)
    post = _blocking(AsyncClient.post)
    hand_off = _blocking(AsyncClient.hand_off)
    claim = _blocking(AsyncClient.claim)
    renew = _blocking(AsyncClient.renew)
    append = _blocking(AsyncClient.append)
    complete = _blocking(AsyncClient.complete)
    release = _blocking(AsyncClient.release)
