"""Takes the hub's signed key updates into the trust file: over the link, or before one after time away."""

import structlog

from gatepost.capabilities.rotation import KEYS_PATH, FetchKeys, UpdateKeys, apply_updates, current_key
from gatepost.capabilities.trust import Trust
from gatepost.daemon.home import Home
from gatepost.protocol.errors import Code, Refusal

from .enrolment import load_trust, save_trust
from .handshake import open_hub_client

log = structlog.get_logger()


def take_updates(home: Home, request: UpdateKeys) -> Trust:
    """The trust as it then is, which is durable on return."""
    known = load_trust(home)
    trust = apply_updates(known, request.updates)
    if trust != known:
        try:
            save_trust(home, trust)
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"The trust file cannot be written: {error.strerror}.") from None
        log.info("hub keys updated", current=current_key(trust), revoked=[k.id for k in trust.keys if k.revoked])
    return trust


async def catch_up(home: Home) -> bool:
    """For when the hub signs with a key that is not trusted here. Says whether that has been mended."""
    first = trust = load_trust(home)
    async with open_hub_client(trust.hub) as hub:
        while True:
            key = current_key(trust)
            trust = take_updates(home, await hub.post(KEYS_PATH, FetchKeys(key), UpdateKeys))
            if current_key(trust) == key:
                return trust != first
