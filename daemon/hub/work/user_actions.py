"""The owner's single-use leave to call a user-only tool. Admission spends it, in the commit that records the call."""

import time

from gatepost.protocol.codec import parse_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.user_actions import RunAction, UserAction
from gatepost.protocol.schemas import mismatch

from ..caller import OWNER, Caller
from ..database import load_queries
from ..drafts import new_id
from ..owner.devices import live_device
from ..owner.tokens import find_token
from .messages import post

SQL = load_queries(__file__)


@OWNER
async def run_action(caller: Caller, request: RunAction) -> UserAction:
    hub, device_name, token = caller.hub, request.device, None
    if request.token:
        found = await find_token(caller, request.token)
        token, device_name = found.id, device_name or found.device
    if request.session:
        row = await hub.db.row(SQL.session, session=request.session, owner=caller.owner, device=caller.device)
        if row is None or token not in (None, row[0]):
            raise Refusal(Code.NOT_FOUND, f"There is no live session {request.session[:64]}.")
        token, device_name = row[0], device_name or row[1]
    snapshot = await hub.authorities.load((await live_device(caller, device_name)).id)
    if token and token not in snapshot.tokens:
        raise Refusal(Code.CONFLICT, f"That token or session is not for the device {snapshot.device.name}.")
    if not (served := snapshot.served.get(request.tool)):
        raise Refusal(Code.UNKNOWN_TOOL, f"No tool is named {request.tool[:128]}.", "See `gatepost tool list`.")
    if not served.contract.extras.user_only:
        raise Refusal(Code.CONFLICT, f"{served.name} is not user-only.", "An agent can call it without an action.")
    if served.permission(time.time()) == "deny":
        raise Refusal(Code.DENIED, f"{served.name} is set to deny.", "Change that with `gatepost tool set`.")
    arguments = parse_json(request.arguments.encode(), hub.settings.max_json_depth)
    if reason := mismatch(bytes(served.contract.input_schema), arguments):
        raise Refusal(Code.INVALID_ARGUMENTS, f"The arguments do not fit the tool's schema: {reason}.")

    action = new_id()
    async with hub.db.transaction() as tx:
        [(expires_at,)] = await tx.rows(
            SQL.make,
            action=action,
            device=snapshot.device.id,
            token=token,
            session=request.session,
            tool=served.name,
            authority_digest=served.authority_digest,
            arguments_digest=digest_of(arguments),
            author=caller.who,
            seconds=hub.settings.approval_lapse,
        )
        if request.session:
            content = {"action": action, "tool": served.name, "arguments": arguments}
            await post(tx, request.session, [("action", content)])
    return UserAction(action, served.name, snapshot.device.name, request.session, expires_at)
