"""Named credentials that can only decide approvals. The hub keeps only the digest of each."""

from secrets import token_urlsafe

from msgspec.structs import asdict

from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.tokens import (
    ApproverView,
    CreateApprover,
    IssuedApprover,
    ListApprovers,
    RevokeApprover,
)

from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub
from .tokens import find_token

SQL = load_queries(__file__)

_PREFIX = "gpv_"


@OWNER
async def create_approver(caller: Caller, request: CreateApprover) -> IssuedApprover:
    """One that is made on a device, or for one token, is held to that device and ends with it."""
    hub, secret = caller.hub, _PREFIX + token_urlsafe(32)
    token = None if request.token is None else await find_token(caller, request.token)
    await hub.db.run(SQL.clear_ended, owner=caller.owner)
    if not await hub.db.run(
        SQL.create,
        owner=caller.owner,
        name=request.name,
        digest=digest_bytes(secret.encode()),
        device=token.device_id if token else caller.device,
        token=token and token.id,
    ):
        raise Refusal(
            Code.CONFLICT, f"An approver named {request.name} already exists.", "Choose another name, or revoke it."
        )
    return IssuedApprover(**asdict(await _find(caller, request.name)), token=secret, url=f"{hub.url}/v1/approvals")


@OWNER
async def list_approvers(caller: Caller, request: ListApprovers) -> list[ApproverView]:
    return await caller.hub.db.all(ApproverView, SQL.list, owner=caller.owner, device=caller.device)


@OWNER
async def revoke_approver(caller: Caller, request: RevokeApprover) -> ApproverView:
    approver = await _find(caller, request.name)
    await caller.hub.db.run(SQL.revoke, owner=caller.owner, name=approver.name)
    return approver


async def authenticate_approver(hub: Hub, bearer: str) -> tuple[Caller, str | None]:
    """The caller, and the id of the one agent token whose calls it may decide, if it is held to one."""
    if not (row := await hub.db.row(SQL.authenticate, digest=digest_bytes(bearer.encode(errors="replace")))):
        raise Refusal(Code.UNAUTHORIZED, "This route needs an approver's token, and that is not a live one.")
    owner, name, device, token = row
    return Caller(hub, owner, device, f"approver:{name}"), token


async def _find(caller: Caller, name: str) -> ApproverView:
    for approver in await list_approvers(caller, ListApprovers()):
        if approver.name == name:
            return approver
    raise Refusal(Code.NOT_FOUND, f"There is no approver named {name[:64]}.", "See `gatepost approver list`.")
