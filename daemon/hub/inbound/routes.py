"""Routes: whose work a plugin's events become."""

from secrets import token_hex

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.events import AddRoute, ListRoutes, RemoveRoute, RouteView

from ..caller import OWNER, Caller
from ..changes import changing
from ..database import load_queries
from ..owner.tokens import find_token

SQL = load_queries(__file__)


@OWNER
async def add_route(caller: Caller, request: AddRoute) -> RouteView:
    """Adding a route that is there already gives that one."""
    hub, token = caller.hub, await find_token(caller, request.token)
    connection = (await hub.authorities.load(token.device_id)).connections.get(request.plugin)
    if connection is None:
        cause = f"The token {token.name} is for the device {token.device}, which has no plugin {request.plugin[:64]}."
        raise Refusal(Code.NOT_FOUND, cause, "See `gatepost plugin list` on that device.")
    async with changing(hub, token.device_id, narrows=False) as tx:
        ((route,),) = await tx.rows(
            SQL.add,
            id=token_hex(6),
            device=token.device_id,
            connection=connection.id,
            token=token.id,
            type=request.type,
        )
    return await _find(caller, route)


@OWNER
async def list_routes(caller: Caller, request: ListRoutes) -> list[RouteView]:
    return await caller.hub.db.all(RouteView, SQL.list, owner=caller.owner, device=caller.device)


@OWNER
async def remove_route(caller: Caller, request: RemoveRoute) -> RouteView:
    route = await _find(caller, request.id)
    async with changing(caller.hub, route.device_id, narrows=False) as tx:  # Only the hub enforces routes.
        await tx.run(SQL.remove, id=route.id)
    return route


async def _find(caller: Caller, route_id: str) -> RouteView:
    for route in await list_routes(caller, ListRoutes()):
        if route.id == route_id:
            return route
    raise Refusal(Code.NOT_FOUND, f"There is no route {route_id[:64]}.", "See `gatepost route list`.")
