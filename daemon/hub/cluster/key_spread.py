"""Brings a change in the key folder to this pod, and from here to the runners on its links.

A link goes on signing with the key that its runner is known to hold, until the runner confirms the next. So a rotation
fails no call, however slowly it spreads, as long as the old key's overlap lasts.
"""

from typing import TYPE_CHECKING

import trio

from gatepost.capabilities.rotation import FetchKeys, UpdateKeys
from gatepost.protocol.errors import Code, Refusal

from ..hub import Hub

if TYPE_CHECKING:
    from ..link import Link

TOPIC = "keys"

_LOOK_SECONDS = 2  # A network file system may show the change later than the notice comes.
_UPDATES_AT_ONCE = 8


async def follow_folder(hub: Hub) -> None:
    """Waits only for the links that were open at a change, so that no device can hold it up by reconnecting."""
    keys, serial = hub.keys, 0
    behind: list[Link] = []
    while True:
        announced = hub.signals.upcoming(TOPIC)
        keys.reload()
        if serial != keys.file.serial:
            serial, behind = keys.file.serial, list(hub.bridge.links.values())
        behind = [link for link in behind if link.key_serial < serial and not link.wire.ended]
        if not behind and keys.in_force != serial:
            keys.in_force = serial
            keys.spread.fire()
        with trio.move_on_after(0.02 if behind else _LOOK_SECONDS):
            await announced.wait()


async def push_keys(link: "Link") -> None:
    """Runs with the link. A runner that cannot take an update loses its link, as it would trust a revoked key."""
    keys = link.hub.keys
    while True:
        changed, signer, serial = keys.changed.upcoming, keys.signer, keys.file.serial
        if updates := keys.updates_from(link.signer.id):
            try:
                with trio.fail_after(link.hub.settings.lease_seconds):
                    await link.wire.ask(UpdateKeys(updates), str)
            except (Refusal, trio.TooSlowError) as error:
                cause = error.message if isinstance(error, Refusal) else "It did not answer."
                link.wire.close(Refusal(Code.TRUST_CONFIG_INVALID, f"The runner did not take a key update. {cause}"))
                return
        link.signer, link.key_serial = signer, serial
        await changed.wait()


async def fetch_keys(hub: Hub, request: FetchKeys) -> UpdateKeys:
    """Open to anyone, since updates are public and signed."""
    return UpdateKeys(hub.keys.updates_from(request.key)[:_UPDATES_AT_ONCE])
