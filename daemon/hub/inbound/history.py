"""The events that were received: all of them for their owner, and for an agent those that were routed to it."""

import msgspec
import trio

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import EventPage, EventQuery, RoutedEvent
from gatepost.protocol.requests.events import EventDetail, EventView, ListEvents, ShowEvent

from ..agents import Agent, live_token
from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub
from ..work.waiting import until_stopping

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


async def follow_events(hub: Hub, agent: Agent, request: EventQuery) -> EventPage:
    """Read the events that were routed to the token, oldest first, waiting for one if need be."""
    if agent.lineage != f"{agent.token}/":
        raise Refusal(Code.NOT_PERMITTED, "Events are routed to a token itself, and this one was narrowed from it.")
    deadline = trio.current_time() + request.wait
    while True:
        arrived, changed = hub.signals.upcoming(f"outbox:{agent.token}"), hub.authorities.changed(agent.device)
        live_token(await hub.authorities.load(agent.device), agent.chain)
        page = await _read_outbox(hub, agent.token, request.after, request.limit)
        if page.events or trio.current_time() >= deadline or hub.stopping.is_set():
            return page
        with trio.move_on_at(deadline):
            await until_stopping(hub, arrived, changed)


async def _read_outbox(hub: Hub, token: str, after: int, limit: int) -> EventPage:
    """A page of large events is cut short, but never to nothing."""
    rows = await hub.db.rows(SQL.outbox, token=token, after=after, limit=limit, bytes=_PAGE_BYTES)
    events = [RoutedEvent(*fields, payload=msgspec.Raw(payload)) for *fields, payload in rows]  # type: ignore[misc]
    return EventPage(events, events[-1].cursor if events else after)
