"""The life of a grant: consent, a code, then one refresh token after another.

The code and each refresh token are vouchers, which name the grant and a turn. The row holds the one turn that is
unspent. A voucher for any other turn is a copy, so one of its holders is a thief, and the grant ends.
"""

import hmac
import time
from hashlib import sha256
from secrets import token_bytes, token_hex

import msgspec
import structlog
from msgspec.structs import asdict

from gatepost.capabilities.keys import KEY_BYTES
from gatepost.capabilities.tokens import mint
from gatepost.protocol.codec import Message, to_text
from gatepost.protocol.errors import Code, Refusal

from ...access import ACCESS, Access
from ...agents import check_standing
from ...authority import Token
from ...changes import changing
from ...database import load_queries
from ...hub import Hub
from ...owner.tokens import SQL as TOKEN_SQL
from ...seals import Seal
from .protocol import OAuthRefusal, read_resource

SQL = load_queries(__file__)
log = structlog.get_logger()

CODE_SECONDS = 120
ACCESS_SECONDS = 3600
_UNREDEEMED = 100


class Consent(msgspec.Struct, frozen=True):
    device: str
    generation: int
    name: str
    tools: tuple[str, ...]
    seconds: int | None
    client: str
    redirect_uri: str
    challenge: str
    resource: str


class _Grant(Consent, frozen=True):
    id: str
    turn: int
    root_key: bytes | None


class _Voucher(Message, frozen=True, array_like=True):
    grant: str
    turn: int


class Issued(Message, frozen=True):
    access_token: str
    refresh_token: str
    expires_in: int
    token_type: str = "Bearer"


_CODE = Seal(_Voucher, "gpz_", "oauth code")
_REFRESH = Seal(_Voucher, "gpr_", "refresh token")


async def grant(hub: Hub, consent: Consent) -> str:
    """Its code. This alone adds rows, so it is also where dead ones go."""
    await hub.db.run(SQL.prune, code_seconds=CODE_SECONDS)
    if not await hub.db.run(SQL.create, id=(grant_id := token_hex(8)), most=_UNREDEEMED, **asdict(consent)):
        raise Refusal(Code.OVERLOADED, f"The device has {_UNREDEEMED} consents that no client has collected.")
    return _CODE.make(hub.keys, _Voucher(grant_id, 0))


async def redeem(
    hub: Hub, client: str, code: str, verifier: str, redirect_uri: str | None, resource: str | None
) -> Issued:
    found = await _find(hub, _CODE.open(hub.keys, code), client)
    if not hmac.compare_digest(to_text(sha256(verifier.encode()).digest()), found.challenge):
        raise OAuthRefusal("invalid_grant", "The code_verifier does not match the code_challenge.")
    if redirect_uri not in (None, found.redirect_uri):
        raise OAuthRefusal("invalid_grant", "The redirect_uri is not the one that the code was sent to.")
    audience = _audience(hub, found, resource)
    _, root_key = mint(hub.settings.channel, found.device, found.id, token_bytes(KEY_BYTES))  # Nobody holds the key.
    async with changing(hub, found.device, narrows=False) as tx:
        if first := await tx.run(SQL.advance, id=found.id, turn=0, root_key=root_key):
            made = asdict(found) | {"token": found.id, "public_key": root_key}
            if not await tx.run(TOKEN_SQL.create, **made):  # The name is taken.
                await tx.run(TOKEN_SQL.create, **made | {"name": f"{found.name[:55]}-{found.id[:8]}"})
    if not first:
        raise await _reused(hub, found)
    return _issue(hub, found, await _live_token(hub, found, root_key), audience, 1)


async def refresh(hub: Hub, client: str, refresh_token: str, resource: str | None) -> Issued:
    voucher = _REFRESH.open(hub.keys, refresh_token)
    found = await _find(hub, voucher, client)
    assert voucher
    audience, token = _audience(hub, found, resource), await _live_token(hub, found, found.root_key)
    if not await hub.db.run(SQL.advance, id=found.id, turn=voucher.turn, root_key=None):
        raise await _reused(hub, found)
    return _issue(hub, found, token, audience, voucher.turn + 1)


async def revoke(hub: Hub, client: str, text: str) -> None:
    """A client gives up its grant, by either of its tokens. One that is not its own is ignored."""
    access = ACCESS.open(hub.keys, text)
    voucher = _Voucher(access.token, 0) if access else _REFRESH.open(hub.keys, text)
    try:
        found = await _find(hub, voucher, client)
    except OAuthRefusal:
        return
    await _end(hub, found)


async def _find(hub: Hub, voucher: _Voucher | None, client: str) -> _Grant:
    found = await hub.db.one(_Grant, SQL.find, id=voucher.grant, code_seconds=CODE_SECONDS) if voucher else None
    if not found or found.client != client:
        raise OAuthRefusal("invalid_grant", "The grant has ended, or is not this client's.")
    return found


def _audience(hub: Hub, found: _Grant, resource: str | None) -> str:
    audience = found.resource if resource is None else read_resource(hub.url, resource)
    if not f"{audience}/".startswith(f"{found.resource}/"):
        raise OAuthRefusal("invalid_target", f"The grant is for {found.resource} alone.")
    return audience


async def _live_token(hub: Hub, found: _Grant, root_key: bytes | None) -> Token:
    snapshot = await hub.authorities.load(found.device)
    token = snapshot.tokens.get(found.id)
    if token is None or token.public_key != root_key:
        raise OAuthRefusal("invalid_grant", "The grant has ended.")
    try:
        check_standing(snapshot, token)
    except Refusal as refusal:
        raise OAuthRefusal("invalid_grant", refusal.message) from None
    return token


def _issue(hub: Hub, found: _Grant, token: Token, audience: str, turn: int) -> Issued:
    now = int(time.time())
    until = int(min(now + ACCESS_SECONDS, token.expires_at or now + ACCESS_SECONDS))
    access = ACCESS.make(hub.keys, Access(token.id, found.device, token.public_key, audience, until))
    return Issued(access, _REFRESH.make(hub.keys, _Voucher(found.id, turn)), until - now)


async def _reused(hub: Hub, found: _Grant) -> OAuthRefusal:
    log.warning("oauth grant ended, as a code or refresh token was used twice", token=found.id)
    await _end(hub, found)
    return OAuthRefusal("invalid_grant", "That was already used, so the grant has ended.")


async def _end(hub: Hub, found: _Grant) -> None:
    async with changing(hub, found.device) as tx:
        await tx.run(SQL.end, id=found.id)
