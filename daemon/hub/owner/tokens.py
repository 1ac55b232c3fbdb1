"""Making, rotating and revoking agent tokens. The hub keeps only the public half of each."""

from datetime import UTC, datetime
from secrets import token_bytes, token_hex

from msgspec.structs import asdict

from gatepost.capabilities.keys import KEY_BYTES
from gatepost.capabilities.tokens import mint
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.tokens import CreateToken, IssuedToken, ListTokens, RevokeToken, RotateToken, TokenView

from ..caller import OWNER, Caller
from ..changes import changing
from ..database import load_queries
from .devices import live_device

SQL = load_queries(__file__)


@OWNER
async def create_token(caller: Caller, request: CreateToken) -> IssuedToken:
    hub, device, token = caller.hub, await live_device(caller, request.device), token_hex(8)
    text, public_key = mint(hub.settings.channel, device.id, token, token_bytes(KEY_BYTES))
    async with changing(hub, device.id, narrows=False) as tx:
        if not await tx.run(
            SQL.create,
            token=token,
            device=device.id,
            generation=device.generation,
            name=request.name,
            public_key=public_key,
            tools=request.tools,
            seconds=request.seconds,
        ):
            raise Refusal(
                Code.CONFLICT,
                f"A token named {request.name} already exists.",
                f"Choose another name, or replace it with `gatepost token rotate {request.name}`.",
            )
    return _issued(caller, await find_token(caller, request.name), text)


@OWNER
async def rotate_token(caller: Caller, request: RotateToken) -> IssuedToken:
    hub, token = caller.hub, await find_token(caller, request.name)
    if token.expires_at and token.expires_at <= datetime.now(UTC):
        raise Refusal(Code.CONFLICT, f"The token {token.name} has expired.", "Revoke it, and create it again.")
    text, public_key = mint(hub.settings.channel, token.device_id, token.id, token_bytes(KEY_BYTES))
    async with changing(hub, token.device_id) as tx:
        if not await tx.run(SQL.rotate, token=token.id, public_key=public_key):
            raise _no_token(token.name)
    return _issued(caller, token, text)


@OWNER
async def revoke_token(caller: Caller, request: RevokeToken) -> TokenView:
    token = await find_token(caller, request.name)
    async with changing(caller.hub, token.device_id) as tx:
        await tx.run(SQL.revoke, token=token.id)
    return token


@OWNER
async def list_tokens(caller: Caller, request: ListTokens) -> list[TokenView]:
    return await caller.hub.db.all(TokenView, SQL.list, owner=caller.owner, device=caller.device, name=None)


async def find_token(caller: Caller, name: str) -> TokenView:
    if token := await caller.hub.db.one(TokenView, SQL.list, owner=caller.owner, device=caller.device, name=name):
        return token
    raise _no_token(name)


def _no_token(name: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"There is no token named {name[:64]}.", "See `gatepost token list`.")


def _issued(caller: Caller, token: TokenView, text: str) -> IssuedToken:
    return IssuedToken(**asdict(token), token=text, mcp_url=f"{caller.hub.url}/mcp")
