"""Agent tokens, and approvers."""

import msgspec
from quart import Blueprint, Response, request

from gatepost.daemon.admin.views import client_config
from gatepost.protocol.codec import to_json
from gatepost.protocol.requests.names import check_name
from gatepost.protocol.requests.tokens import (
    CreateToken,
    IssuedToken,
    ListApprovers,
    ListTokens,
    RevokeApprover,
    RevokeToken,
    RotateToken,
)

from ...owner import approvers, devices, tokens
from .door import Visit, checked, signed_in
from .pages import page, see_other

blueprint = Blueprint("tokens", __name__)


@blueprint.get("/tokens")
@signed_in()
async def index(visit: Visit) -> Response:
    return await _page(visit)


@blueprint.post("/tokens")
@signed_in()
async def create(visit: Visit) -> Response:
    form = await request.form
    asked = checked(
        CreateToken,
        name=check_name(form["name"].strip()),
        device=form.get("device"),
        tools=form["tools"].replace(",", " ").split() or [""],  # An empty box is refused: it must not mean every tool.
        seconds=form.get("seconds"),
    )
    return await _page(visit, await tokens.create_token(visit.caller, asked))


@blueprint.post("/tokens/<token>/rotate")
@signed_in()
async def rotate(visit: Visit, token: str) -> Response:
    return await _page(visit, await tokens.rotate_token(visit.caller, RotateToken(token)))


@blueprint.post("/tokens/<token>/revoke")
@signed_in()
async def revoke(visit: Visit, token: str) -> Response:
    await tokens.revoke_token(visit.caller, RevokeToken(token))
    return see_other("tokens.index")


@blueprint.post("/approvers/<approver>/revoke")
@signed_in()
async def revoke_approver(visit: Visit, approver: str) -> Response:
    await approvers.revoke_approver(visit.caller, RevokeApprover(approver))
    return see_other("tokens.index")


async def _page(visit: Visit, issued: IssuedToken | None = None) -> Response:
    return page(
        "tokens.html",
        tokens=await tokens.list_tokens(visit.caller, ListTokens()),
        approvers=await approvers.list_approvers(visit.caller, ListApprovers()),
        devices=await devices.live_devices(visit.caller, None),
        issued=issued,
        config=issued and msgspec.json.format(to_json(client_config(issued.token, issued.mcp_url))).decode(),
    )
