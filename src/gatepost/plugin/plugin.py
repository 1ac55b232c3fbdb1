"""What a plugin's author declares."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NoReturn, TypeVar, overload

import msgspec

from gatepost.protocol.provider import (
    DELIVER_WEBHOOK,
    EMIT_EVENT,
    ONLINE,
    REGISTER_WEBHOOK,
    ArtifactDeclaration,
    InboundEvent,
    ToolExtras,
)

from .configuration import Configuration
from .errors import RunnerError
from .loop import Backend, off_loop
from .server import Offer, Server
from .tool import Function, Tool
from .wire import Wire

F = TypeVar("F", bound=Function)
Artifacts = Sequence[str | ArtifactDeclaration]


class Plugin:
    """Collects functions through its decorators, which return them unchanged. Any of them may be async."""

    def __init__(self, name: str, version: str = "0.1.0", *, backend: Backend = "asyncio") -> None:
        self._offer = Offer(name, version, backend)
        self._wire: Wire | None = None

    @cached_property
    def _configuration(self) -> Configuration:
        return Configuration(self._offer.name)

    @property
    def settings(self) -> Mapping[str, str]:
        return self._configuration.settings

    @property
    def secrets(self) -> Mapping[str, str]:
        return self._configuration.secrets

    @property
    def data_folder(self) -> Path:
        return self._configuration.data_folder

    @overload
    def read(self, function: F, /) -> F: ...
    @overload
    def read(self, /, *, name: str = "", user_only: bool = False, artifacts: Artifacts = ()) -> Callable[[F], F]: ...
    def read(
        self, function: F | None = None, /, *, name: str = "", user_only: bool = False, artifacts: Artifacts = ()
    ) -> F | Callable[[F], F]:
        """Declares a tool that changes nothing."""
        declare = self._declarer(name, ToolExtras(user_only, _declarations(artifacts)), read_only=True)
        return declare(function) if function else declare

    @overload
    def write(self, function: F, /) -> F: ...
    @overload
    def write(
        self,
        /,
        *,
        name: str = "",
        user_only: bool = False,
        artifacts: Artifacts = (),
        reconcile: Function | None = None,
        marker: str | None = None,
    ) -> Callable[[F], F]: ...
    def write(
        self,
        function: F | None = None,
        /,
        *,
        name: str = "",
        user_only: bool = False,
        artifacts: Artifacts = (),
        reconcile: Function | None = None,
        marker: str | None = None,
    ) -> F | Callable[[F], F]:
        """Declares a tool that has an effect. `reconcile` looks for that effect when the outcome is in doubt."""
        if reconcile:
            self._declarer("", ToolExtras(reconciler=True), read_only=True)(reconcile)
        reconciler = reconcile.__name__ if reconcile else None
        extras = ToolExtras(user_only, _declarations(artifacts), reconciler, marker=marker)
        declare = self._declarer(name, extras, read_only=False)
        return declare(function) if function else declare

    def background(self, function: F) -> F:
        """Runs a function beside the tools, and again with back-off if it raises."""
        self._offer.tasks.append(function)
        return function

    def on_webhook(self, function: F) -> F:
        """Declares what turns a `WebhookDelivery` into an `InboundEvent`, or into None if it is not work."""
        self._offer.handlers[DELIVER_WEBHOOK] = function
        return function

    def on_register_webhook(self, function: F) -> F:
        """Declares what gives a `WebhookRegistration` to the service."""
        self._offer.handlers[REGISTER_WEBHOOK] = function
        return function

    def on_online(self, function: F) -> F:
        """Declares what runs each time that the device can take deliveries again."""
        self._offer.handlers[ONLINE] = function
        return function

    def emit(self, event: InboundEvent) -> None:
        """Returns once the runner's journal has the event. Acknowledge it to its source only then."""
        if self._wire is None:
            raise RunnerError("The plugin is not running. Emit from a tool or a background function.")
        self._wire.ask(EMIT_EVENT, event)

    async def aemit(self, event: InboundEvent) -> None:
        """`emit`, for an async function."""
        await off_loop(self.emit, event)

    def run(self) -> NoReturn:
        """Serves MCP on standard input and output, and ends the process at the end of input."""
        self._wire = Wire()
        Server(self._offer, self._wire, self._configuration).serve()

    def _declarer(self, name: str, extras: ToolExtras, *, read_only: bool) -> Callable[[F], F]:
        def declare(function: F) -> F:
            tool = Tool(function, name or function.__name__, read_only=read_only, extras=extras)
            known = self._offer.tools.setdefault(tool.name, tool)
            if (known.function, known.extras, known.read_only) != (function, extras, read_only):
                raise ValueError(f"Two tools are named {tool.name!r}.")
            return function

        return declare


def _declarations(artifacts: Artifacts) -> tuple[ArtifactDeclaration, ...]:
    listed = [artifacts] if isinstance(artifacts, str) else artifacts
    named = [{"name": artifact} if isinstance(artifact, str) else artifact for artifact in listed]
    return msgspec.convert(named, tuple[ArtifactDeclaration, ...])
