"""`/v1/approvals`, where an approver's token decides waiting calls."""

from typing import Literal

import msgspec
import trio
from quart import Blueprint, Response, request

from gatepost.protocol.codec import Message, convert, parse_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ListApprovals, ShowProposal

from ..caller import Caller
from ..owner import decisions
from ..owner.approvers import authenticate_approver
from . import bearer, json_response, refusal_response, this_hub

blueprint = Blueprint("approvals", __name__, url_prefix="/v1/approvals")


class Decision(Message, frozen=True):
    decision: Literal["approve", "deny"]
    digest: str | None = None
    """Needed to approve."""


@blueprint.errorhandler(Refusal)
async def refused(refusal: Refusal) -> Response:
    """As in the rest of the Work API, an absent device is no fault of the hub's."""
    return refusal_response(refusal, 409 if refusal.code is Code.DEVICE_OFFLINE else refusal.code.status)


@blueprint.get("")
async def list_approvals() -> Response:
    caller, token = await _approver()
    try:
        page = msgspec.convert(request.args.to_dict(), ListApprovals, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_REQUEST, f"{error}.") from None
    return json_response(await decisions.list_approvals(caller, page, token))


@blueprint.get("/<call>")
async def show_approval(call: str) -> Response:
    caller, token = await _approver()
    return json_response(await decisions.show_proposal(caller, ShowProposal(call), token))


@blueprint.post("/<call>")
async def decide(call: str) -> Response:
    await _approver()
    body = await request.data
    caller, token = await _approver()  # Again, as a slow body may have outlasted the approver.
    asked = convert(parse_json(body), Decision)
    await decisions.check_reach(caller, call, token)
    with trio.CancelScope(shield=True):  # Quart cancels a handler whose client hangs up.
        if asked.decision == "deny":
            decided = await decisions.deny(caller, Deny(call, asked.digest))
        elif asked.digest is None:
            raise Refusal(Code.INVALID_REQUEST, "An approval must name the intent's digest.", "Send the one listed.")
        else:
            decided = await decisions.approve(caller, Approve(call, asked.digest))
    return json_response(decided)


async def _approver() -> tuple[Caller, str | None]:
    return await authenticate_approver(this_hub(), bearer())
