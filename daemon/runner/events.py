"""Inbound events on the device."""

from typing import TYPE_CHECKING

from gatepost.protocol.catalogue import Connection
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.provider import InboundEvent

if TYPE_CHECKING:
    from .runner import Runner


async def queue_event(runner: "Runner", connection: Connection, event: InboundEvent) -> None:
    await runner.journal.add_event(digest_of([connection.id, event.id]), to_json([connection.id, event]))
