"""The events that plugins received, and the routes and webhook endpoints behind them."""

import trio
from quart import Blueprint, Response, request

from gatepost.protocol.requests.events import (
    AddRoute,
    ListEvents,
    ListRoutes,
    ListWebhooks,
    RemoveRoute,
    RemoveWebhook,
    ShowEvent,
)
from gatepost.protocol.requests.tokens import ListTokens

from ...inbound import endpoints, history, routes
from ...owner import tokens
from .door import Visit, checked, signed_in
from .pages import page, see_other
from .plugins import live_snapshots
from .values import lay_out

blueprint = Blueprint("events", __name__, url_prefix="/events")

_PAGE = 25


@blueprint.get("")
@signed_in()
async def index(visit: Visit) -> Response:
    caller = visit.caller
    events = await history.list_events(caller, checked(ListEvents, before=request.args.get("before"), limit=_PAGE + 1))
    return page(
        "events.html",
        events=events[:_PAGE],
        older=events[_PAGE - 1].number if len(events) > _PAGE else None,
        routes=await routes.list_routes(caller, ListRoutes()),
        webhooks=await endpoints.list_webhooks(caller, ListWebhooks()),
        tokens=await tokens.list_tokens(caller, ListTokens()),
        plugins=sorted({name for snapshot in await live_snapshots(visit) for name in snapshot.connections}),
    )


@blueprint.get("/<number>")
@signed_in()
async def show(visit: Visit, number: str) -> Response:
    event = await history.show_event(visit.caller, checked(ShowEvent, number=number))
    payload = await trio.to_thread.run_sync(lay_out, event.payload, "full" in request.args)
    return page("event.html", event=event, payload=payload)


@blueprint.post("/routes")
@signed_in()
async def add_route(visit: Visit) -> Response:
    form = await request.form
    asked = checked(AddRoute, plugin=form.get("plugin"), token=form.get("token"), type=form.get("type", "").strip())
    await routes.add_route(visit.caller, asked)
    return see_other("events.index")


@blueprint.post("/routes/<route>/remove")
@signed_in()
async def remove_route(visit: Visit, route: str) -> Response:
    await routes.remove_route(visit.caller, RemoveRoute(route))
    return see_other("events.index")


@blueprint.post("/webhooks/<webhook>/remove")
@signed_in()
async def remove_webhook(visit: Visit, webhook: str) -> Response:
    await endpoints.remove_webhook(visit.caller, RemoveWebhook(webhook))
    return see_other("events.index")
