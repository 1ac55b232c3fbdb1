"""The Work API's table of routes, and the one handler that both HTTP and the WebSocket bring requests to."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_type_hints
from urllib.parse import parse_qsl, unquote

import msgspec

from gatepost.protocol.codec import convert, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.work import RefusedCall

from ..agents import Agent
from ..hub import Hub
from ..inbound.history import follow_events
from ..parsing import parse_request
from . import claims, sessions, tool_calls
from .tool_calls import Download

_ENVELOPE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    """Takes the hub, the agent, the `request` from the body or query, and then the path's parameters."""
    waits: bool = False
    """It is given up if its caller leaves."""
    admits: bool = False
    """Admission checks that the token is live, so authentication need not ask the database."""

    @cached_property
    def request(self) -> Any:
        return get_type_hints(self.handler)["request"]

    @cached_property
    def segments(self) -> list[str]:
        return self.path.split("/")

    def match(self, segments: list[str]) -> list[str] | None:
        if len(segments) != len(self.segments):
            return None
        pairs = list(zip(self.segments, segments, strict=True))
        if all(ours == theirs or ours.startswith("{") for ours, theirs in pairs):
            return [unquote(theirs) for ours, theirs in pairs if ours.startswith("{")]
        return None


ROUTES = (
    Route("GET", "/v1/tools", sessions.list_tools),
    Route("POST", "/v1/calls", tool_calls.call_directly, waits=True, admits=True),
    Route("GET", "/v1/calls/{call}", tool_calls.show_call, waits=True),
    Route("POST", "/v1/calls/{call}/cancel", tool_calls.withdraw_call),
    Route("GET", "/v1/calls/{call}/artifacts/{name}", tool_calls.download_artifact),
    Route("POST", "/v1/sessions", sessions.create_session),
    Route("GET", "/v1/sessions/{session}", sessions.show_session),
    Route("POST", "/v1/sessions/{session}/messages", sessions.post_messages),
    Route("POST", "/v1/sessions/{session}/refresh", sessions.refresh_session),
    Route("POST", "/v1/sessions/{session}/calls", tool_calls.call_in_session),
    Route("POST", "/v1/sessions/{session}/steps", tool_calls.take_step),
    Route("POST", "/v1/claims", claims.claim_work, waits=True),
    Route("POST", "/v1/claims/{claim}/renew", claims.renew_claim),
    Route("POST", "/v1/claims/{claim}/messages", claims.append_messages),
    Route("POST", "/v1/claims/{claim}/complete", claims.complete_claim),
    Route("POST", "/v1/claims/{claim}/release", claims.release_claim),
    Route("GET", "/v1/events", follow_events, waits=True),
)
_FIXED = {(route.method, route.path): route for route in ROUTES if "{" not in route.path}


class Answer(NamedTuple):
    status: int
    body: bytes
    media_type: str | None = None
    """Set for an artifact, where it is the provider's word."""


class WrongMethod(Refusal):
    def __init__(self, allowed: list[str]) -> None:
        super().__init__(Code.INVALID_REQUEST, f"That route takes {' or '.join(allowed)}.")
        self.allowed = allowed


def body_limit(hub: Hub) -> int:
    return hub.settings.max_argument_bytes + _ENVELOPE_BYTES


def find_route(method: str, path: str) -> tuple[Route, list[str]]:
    """`path` is still percent-encoded."""
    if route := _FIXED.get((method, path)):
        return route, []
    segments, allowed = path.split("/"), []
    for route in ROUTES:
        if (parameters := route.match(segments)) is not None:
            if route.method == method:
                return route, parameters
            allowed.append(route.method)
    raise (
        WrongMethod(allowed) if allowed else Refusal(Code.NOT_FOUND, "There is no such route.", "See /v1/openapi.json.")
    )


async def answer(hub: Hub, agent: Agent, route: Route, parameters: list[str], query: str, body: bytes) -> Answer:
    if route.method == "GET":
        request = _read_query(query, route.request)
    else:
        request = convert(await parse_request(body or b"{}", hub.settings.max_json_depth), route.request)
    value = await route.handler(hub, agent, request, *parameters)
    if value is None:
        return Answer(204, b"")
    if type(value) is Download:
        return Answer(200, value.data, value.media_type)
    if type(value) is RefusedCall and value.code:
        return Answer(value.code.status if value.code.status < 500 else 409, to_json(value))
    return Answer(200, to_json(value))


def _read_query(query: str, kind: Any) -> Any:
    try:
        return msgspec.convert(dict(parse_qsl(query, keep_blank_values=True)), kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_REQUEST, f"The query is not valid: {error}.") from None
