"""Sign-ins to the console, and the one-use links that make them. The hub keeps only the digest of each secret."""

from secrets import token_hex, token_urlsafe

import msgspec

from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.console import (
    LINK_SECONDS,
    SIGN_IN_SECONDS,
    EndSignIn,
    ListSignIns,
    MakeSignInLink,
    SignInLink,
    SignInView,
)

from .caller import OWNER, Caller
from .database import load_queries
from .hub import Hub

SQL = load_queries(__file__)


class SignIn(msgspec.Struct, frozen=True):
    id: str
    owner: str
    device: str | None
    device_name: str | None
    approver: str | None
    token: str | None
    """The id of the one agent token whose calls its approver may decide."""

    def caller(self, hub: Hub) -> Caller:
        who = f"approver:{self.approver}" if self.approver else self.owner
        return Caller(hub, self.owner, self.device, f"{who} (sign-in {self.id})")


@OWNER
async def make_link(caller: Caller, request: MakeSignInLink) -> SignInLink:
    """The secret is the link's fragment, which a browser sends to no server, log or link previewer."""
    db, secret, approver, device = caller.hub.db, token_urlsafe(24), None, caller.device
    if request.approver is not None:
        if not (row := await db.row(SQL.approver, owner=caller.owner, name=request.approver, device=device)):
            raise Refusal(
                Code.NOT_FOUND, f"There is no approver named {request.approver[:64]}.", "See `gatepost approver list`."
            )
        approver, device = row
    await db.run(SQL.clear_expired)
    ((device_name,),) = await db.rows(
        SQL.create,
        id=token_hex(6),
        owner=caller.owner,
        device=device,
        approver=approver,
        digest=_digest(secret),
        seconds=LINK_SECONDS,
    )
    return SignInLink(f"{caller.hub.url}/sign-in#{secret}", LINK_SECONDS, device_name, request.approver)


@OWNER
async def list_sign_ins(caller: Caller, request: ListSignIns) -> list[SignInView]:
    return await caller.hub.db.all(SignInView, SQL.list, owner=caller.owner, device=caller.device)


@OWNER
async def end_sign_in(caller: Caller, request: EndSignIn) -> SignInView:
    for view in await list_sign_ins(caller, ListSignIns()):
        if view.id == request.id:
            await caller.hub.db.run(SQL.end, id=view.id)
            return view
    raise Refusal(Code.NOT_FOUND, f"There is no sign-in {request.id[:64]}.", "See `gatepost console list`.")


async def redeem(hub: Hub, link: str, browser: str) -> str:
    """Spends a link's secret, and gives the browser's own."""
    secret = token_urlsafe(32)
    if not await hub.db.run(
        SQL.redeem, link=_digest(link), digest=_digest(secret), browser=browser, seconds=SIGN_IN_SECONDS
    ):
        raise Refusal(
            Code.UNAUTHORIZED, "This link has been used, or has expired.", "Run `gatepost console` for a new one."
        )
    return secret


async def find_sign_in(hub: Hub, secret: str) -> SignIn | None:
    return await hub.db.one(SignIn, SQL.authenticate, digest=_digest(secret))


def _digest(secret: str) -> str:
    return digest_bytes(secret.encode(errors="replace"))
