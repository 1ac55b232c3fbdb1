"""How this pod is doing."""

import os

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.status import HubStatus, Status

from ..caller import OWNER, Caller


@OWNER
async def status(caller: Caller, request: Status) -> HubStatus:
    if caller.device:  # The tree names every owner's links.
        raise Refusal(Code.NOT_PERMITTED, "A device cannot see the hub's status.", "Run this on the hub's host.")
    return HubStatus(os.getpid(), caller.hub.url, caller.hub.supervisor.view())
