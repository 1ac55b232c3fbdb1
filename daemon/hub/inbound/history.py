"""The events that were received: all of them for their owner, and for an agent those that were routed to it."""

import msgspec
import trio

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import EventPage, RoutedEvent
from gatepost.protocol.requests.events import EventDetail, EventView, ListEvents, ShowEvent

from ..agents import Agent
from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub

SQL = load_queries(__file__)

_PAGE_BYTES = 4 * 1024 * 1024


@OWNER
async def list_events(caller: Caller, request: ListEvents) -> list[EventView]:
    scope = {"owner": caller.owner, "device": caller.device}
    return await caller.hub.db.all(EventView, SQL.list, **scope, **msgspec.structs.asdict(request))


@OWNER
async def show_event(caller: Caller, request: ShowEvent) -> EventDetail:
    found = await list_events(caller, ListEvents(before=request.number + 1, limit=1))
    if found and found[0].number == request.number:
        for (payload,) in await caller.hub.db.rows(SQL.payload, number=request.number):
            return EventDetail(**msgspec.structs.asdict(found[0]), payload=msgspec.Raw(payload))
    raise Refusal(Code.NOT_FOUND, f"There is no event {request.number}.", "See `gatepost events`.")


def next_event(hub: Hub, agent: Agent) -> trio.Event:
    return hub.signals.upcoming(f"outbox:{agent.token}")


async def read_outbox(hub: Hub, agent: Agent, after: int, limit: int) -> EventPage:
    """Oldest first. A page of large events is cut short, but never to nothing."""
    if agent.lineage != f"{agent.token}/":
        raise Refusal(Code.NOT_PERMITTED, "Events are routed to a token itself, and this one was narrowed from it.")
    rows = await hub.db.rows(SQL.outbox, token=agent.token, after=after, limit=limit, bytes=_PAGE_BYTES)
    events = [RoutedEvent(*fields, payload=msgspec.Raw(payload)) for *fields, payload in rows]  # type: ignore[misc]
    return EventPage(events, events[-1].cursor if events else after)
