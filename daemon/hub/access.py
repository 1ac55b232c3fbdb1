"""OAuth access tokens. Each is a sealed, short-lived stand-in for one agent token, at one MCP endpoint.

All that stand for a token give the same chain, with no expiry of its own. So a call that waits for approval outlives
the access token that made it, and the next one collects its result.
"""

import math
import time

from gatepost.capabilities.tokens import Chain
from gatepost.protocol.codec import Message
from gatepost.protocol.errors import Code, Refusal

from .hub import Hub
from .seals import Seal


class Access(Message, frozen=True, array_like=True):
    token: str
    device: str
    root_key: bytes
    resource: str
    expires_at: int


ACCESS = Seal(Access, "gpo_", "access token")


def open_access(hub: Hub, bearer: str, path: str | None) -> Chain:
    """`path` is that of the MCP endpoint where it was presented. One for `/mcp` serves each plugin's endpoint too."""
    access = ACCESS.open(hub.keys, bearer)
    if access is None:
        raise Refusal(Code.UNAUTHORIZED, "The access token is cut short, altered, or another hub's.")
    if access.expires_at <= time.time():
        raise Refusal(Code.UNAUTHORIZED, "The access token has expired.", "Refresh it.")
    if path is None or not f"{hub.url}{path}/".startswith(f"{access.resource}/"):
        raise Refusal(Code.UNAUTHORIZED, f"The access token is for {access.resource} alone.")
    return Chain(access.token, access.device, hub.settings.channel, access.root_key, f"{access.token}/", (), math.inf)
