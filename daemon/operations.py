"""A table of operations, each written once and reached through any door: an admin socket, the link, a web page."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar, get_type_hints

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order, Request, read

Context = TypeVar("Context")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class Operations(Generic[Context]):
    def __init__(self) -> None:
        self._handlers: dict[str, tuple[type[Request], Callable[[Context, Any], Awaitable[Any]]]] = {}

    def __call__(self, handler: Handler) -> Handler:
        """Decorates `async def name(context, request: SomeRequest)`, which stays callable as it is."""
        kind = get_type_hints(handler)["request"]
        self._handlers[kind.__name__] = kind, handler
        return handler

    def __contains__(self, operation: str) -> bool:
        return operation in self._handlers

    async def run(self, context: Context, order: Order) -> bytes:
        """The answer as JSON. A handler whose answer is already JSON returns it as `msgspec.Raw`."""
        if order.operation not in self._handlers:
            raise Refusal(Code.PROTOCOL, f"There is no operation named {order.operation[:80]!r} here.")
        kind, handler = self._handlers[order.operation]
        return to_json(await handler(context, read(kind, order.body)))
