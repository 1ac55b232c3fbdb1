"""Where every inbound event arrives. One transaction records a batch, with its outbox rows and its work.

The transaction shares the device's row, so it falls wholly before or after any change of authority. It also takes the
device's inbound lock, so that a token's events, which all come from one device, commit in the order of their numbers.
"""

from fnmatch import fnmatchcase

import msgspec

from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import MeasureLink, Submission, SubmitEvents
from gatepost.protocol.orders import read
from gatepost.protocol.requests.events import EventState

from ..authority import Snapshot
from ..database import Executor, load_queries
from ..link import DEVICE, Link
from ..work import post_to_conversation

SQL = load_queries(__file__)


class _Route(msgspec.Struct, frozen=True):
    connection: str
    token: str
    type: str
    fenced: str | None


@DEVICE
async def measure_link(link: Link, request: MeasureLink) -> int:
    return link.hub.settings.max_frame_bytes


@DEVICE
async def submit_events(link: Link, request: SubmitEvents) -> list[str]:
    """A repeat is confirmed like the first, and changes nothing."""
    hub, device = link.hub, link.device
    events = [(digest_bytes(data), read(Submission, data)) for data in map(bytes, request.events)]
    while True:
        snapshot = await hub.authorities.load(device.id)
        if snapshot.device.generation != device.generation:
            raise Refusal(Code.DEVICE_REVOKED)
        async with hub.db.transaction() as tx:
            if await tx.row(SQL.lock, device=device.id, serial=snapshot.device.serial):
                routes = await tx.all(_Route, SQL.routes, device=device.id)
                for digest, event in events:
                    await _record(tx, snapshot, routes, digest, event)
                return [digest for digest, _ in events]


async def _record(tx: Executor, snapshot: Snapshot, routes: list[_Route], digest: str, event: Submission) -> None:
    device = snapshot.device
    matching = [
        route for route in routes if route.connection == event.connection and fnmatchcase(event.type, route.type)
    ]
    current = (event.device, event.generation) == (device.id, device.generation)  # A journal outlives an enrolment.
    tokens = sorted({route.token for route in matching if current and not route.fenced})
    state: EventState = "routed" if tokens else "fenced" if matching or not current else "no_route"
    row = await tx.row(
        SQL.record,
        owner=device.owner,
        device=device.id,
        connection=event.connection,
        plugin=event.plugin,
        id=event.id,
        origin=event.origin,
        type=event.type,
        conversation=event.conversation,
        digest=digest,
        payload=bytes(event.payload),
        state=state,
    )
    if row is None:
        return
    message = {name: getattr(event, name) for name in ("id", "plugin", "type", "conversation", "payload")}
    for token in tokens:
        session = await post_to_conversation(tx, snapshot, token, event.connection, event.conversation, message)
        await tx.run(SQL.post, token=token, event=row[0], session=session)
