"""`/v1/events`, where an agent follows the events that were routed to its token."""

import msgspec
import trio
from quart import Blueprint, Response, request

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import EventQuery

from ..agents import authenticate
from ..inbound.history import next_event, read_outbox
from ..work.waiting import until_stopping
from . import json_response, this_hub

blueprint = Blueprint("events", __name__, url_prefix="/v1/events")


@blueprint.get("")
async def list_events() -> Response:
    hub, (scheme, _, bearer) = this_hub(), request.headers.get("Authorization", "").partition(" ")
    try:
        query = msgspec.convert(request.args.to_dict(), EventQuery, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_REQUEST, f"{error}.") from None
    until = trio.current_time() + query.wait
    while True:
        agent = await authenticate(hub, bearer.strip() if scheme.lower() == "bearer" else "")
        arrival, change = next_event(hub, agent), hub.authorities.changed(agent.device)
        page = await read_outbox(hub, agent, query.after, query.limit)
        if page.events or trio.current_time() >= until or hub.stopping.is_set():
            return json_response(page)
        with trio.move_on_at(until):
            await until_stopping(hub, arrival, change)
