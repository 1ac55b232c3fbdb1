"""User-only tools, which an agent can call only with the owner's leave."""

from quart import Blueprint, Response, request

from gatepost.protocol.requests.tokens import ListTokens
from gatepost.protocol.requests.user_actions import RunAction, UserAction

from ...owner import tokens
from ...work.user_actions import run_action
from .door import Visit, checked, signed_in
from .pages import page
from .plugins import live_snapshots
from .values import lay_out

blueprint = Blueprint("actions", __name__, url_prefix="/actions")


@blueprint.get("")
@signed_in()
async def index(visit: Visit) -> Response:
    return await _page(visit)


@blueprint.post("")
@signed_in()
async def run(visit: Visit) -> Response:
    form = await request.form
    asked = checked(RunAction, **{name: form.get(name, "").strip() for name in RunAction.__struct_fields__})
    return await _page(visit, await run_action(visit.caller, asked))


async def _page(visit: Visit, made: UserAction | None = None) -> Response:
    tools = [
        (snapshot.device.name, served, lay_out(served.contract.input_schema))
        for snapshot in await live_snapshots(visit)
        for served in snapshot.served.values()
        if served.contract.extras.user_only
    ]
    return page("actions.html", tools=tools, tokens=await tokens.list_tokens(visit.caller, ListTokens()), made=made)
