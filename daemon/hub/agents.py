"""From a bearer token to an agent, and the tools that the agent may see."""

import time
from contextlib import suppress
from functools import lru_cache

import msgspec

from gatepost.capabilities.tokens import Chain, matches, verify_token
from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.errors import Code, Refusal

from .access import ACCESS, open_access
from .authority import Served, Snapshot, Token
from .hub import Hub

_chain = lru_cache(maxsize=1024)(verify_token)  # Signatures alone, which cannot go stale.


class Agent(msgspec.Struct, frozen=True):
    chain: Chain
    owner: str

    @property
    def token(self) -> str:
        """The id of its root token."""
        return self.chain.id

    @property
    def device(self) -> str:
        return self.chain.device

    @property
    def lineage(self) -> str:
        return self.chain.lineage

    def may_use(self, token: Token, tool: str) -> bool:
        return matches(tool, token.tools) and self.chain.allows_tool(tool)


async def authenticate(hub: Hub, bearer: str | None, live: bool = True, mcp_path: str | None = None) -> Agent:
    """With `live=False` the token may have been revoked since. That is for a call, whose admission checks again."""
    if not bearer:
        raise Refusal(Code.UNAUTHORIZED, "The request has no bearer token.", "Send `Authorization: Bearer TOKEN`.")
    chain = open_access(hub, bearer, mcp_path) if bearer.startswith(ACCESS.prefix) else _chain(bearer)
    if chain.channel != hub.settings.channel:
        raise Refusal(Code.UNAUTHORIZED, "The token belongs to another channel.")
    if not live and (snapshot := hub.authorities.last.get(chain.device)):
        with suppress(Refusal):
            live_token(snapshot, chain)
            return Agent(chain, snapshot.device.owner)
    try:
        snapshot = await hub.authorities.load(chain.device)
    except Refusal as refusal:
        raise (Refusal(Code.UNAUTHORIZED) if refusal.code is Code.NOT_FOUND else refusal) from None
    live_token(snapshot, chain)
    return Agent(chain, snapshot.device.owner)


def live_token(snapshot: Snapshot, chain: Chain) -> Token:
    token = snapshot.tokens.get(chain.id)
    if token is None or token.public_key != chain.root_key:
        raise Refusal(Code.UNAUTHORIZED)
    check_standing(snapshot, token)
    if chain.expires_at <= time.time():
        raise Refusal(Code.UNAUTHORIZED, "The token has expired.")
    return token


def check_standing(snapshot: Snapshot, token: Token) -> None:
    if token.revoked or token.generation != snapshot.device.generation:
        raise Refusal(Code.UNAUTHORIZED, "The token, or its device, was revoked.")
    if token.suspended:
        raise Refusal(Code.UNAUTHORIZED, "The token is suspended since a restore.", "Its owner must confirm it.")
    if token.expires_at is not None and token.expires_at <= time.time():
        raise Refusal(Code.UNAUTHORIZED, "The token has expired.")


def usable_tools(snapshot: Snapshot, agent: Agent) -> list[Served]:
    """All that the token could call, user-only tools among them."""
    token, now = live_token(snapshot, agent.chain), time.time()
    return [
        served
        for name, served in snapshot.served.items()
        if agent.may_use(token, name) and served.permission(now) != "deny" and not served.contract.extras.reconciler
    ]


async def list_tools(hub: Hub, agent: Agent, plugin: str | None) -> list[tuple[str, Served]]:
    """What a model is shown: every plugin's tools, or one plugin's under their own names."""
    return [
        (exposed_name(served.contract.name) if plugin else served.name, served)
        for served in usable_tools(await hub.authorities.load(agent.device), agent)
        if plugin in (None, served.connection.name) and not served.contract.extras.user_only
    ]
