"""JSON-RPC lines on the process's standard input and output."""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

import msgspec

from gatepost.protocol.codec import Json, to_json

from .errors import RunnerError

T = TypeVar("T")
RequestId = int | str
_EMPTY = msgspec.Raw(b"{}")


class Envelope(msgspec.Struct):
    """A request, notification or response. Bodies stay unparsed until their type is known."""

    id: RequestId | None = None
    method: str | None = None
    params: msgspec.Raw = _EMPTY
    result: Json | None = None
    error: Json | None = None


_GONE = Envelope(error={"message": "the runner has gone"})


def body_as(body: Json, kind: type[T]) -> T:
    """Types the body of a Gatepost method, less the fields that MCP may add to any message."""
    return msgspec.convert({key: value for key, value in body.items() if key not in ("_meta", "resultType")}, kind)


class Wire:
    """Takes both streams for the protocol alone. Any thread may send."""

    def __init__(self) -> None:
        self._input = open(os.dup(0), "rb", buffering=1 << 16)  # noqa: SIM115 - open until the process ends
        self._output = open(os.dup(1), "wb")  # noqa: SIM115
        # At the level of descriptors, so that C extensions and child processes cannot reach the protocol either.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        if getattr(sys.stdout, "write_through", False):
            os.write(1, b"\n")  # Unbuffered, an earlier print is already out. Its line must not run into an answer.
        os.dup2(2, 1)
        sys.stdout.flush()
        sys.stdout = sys.stderr
        self._writing = threading.Lock()
        self._ids = itertools.count(1)
        self._waiting: dict[RequestId | None, SimpleQueue[Envelope]] = {}
        self._ended = False

    def lines(self) -> Iterator[bytes]:
        yield from self._input
        self._ended = True
        for waiter in self._waiting.copy().values():
            waiter.put(_GONE)

    def send(self, message: object) -> None:
        line = to_json(message) + b"\n"
        with self._writing, suppress(BrokenPipeError):  # The end of input follows, and ends the process.
            self._output.write(line)
            self._output.flush()

    def notify(self, method: str, params: Json) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def ask(self, method: str, params: object) -> Json:
        """Sends a request to the runner, and blocks until it answers."""
        request = next(self._ids)
        waiter = self._waiting[request] = SimpleQueue()
        try:
            self.send({"jsonrpc": "2.0", "id": request, "method": method, "params": params})
            answer = _GONE if self._ended else waiter.get()
        finally:
            del self._waiting[request]
        if answer.result is None:
            raise RunnerError(f"{method} failed: {(answer.error or {}).get('message', 'the answer is empty')}")
        return answer.result

    def deliver(self, response: Envelope) -> None:
        if waiter := self._waiting.get(response.id):
            waiter.put(response)
