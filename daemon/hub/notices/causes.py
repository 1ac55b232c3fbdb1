"""Keeps the table of notices equal to the causes that stand now."""

from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_of

from ..authority import Snapshot
from ..database import load_queries
from ..hub import Hub

SQL = load_queries(__file__)


class Causes:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._serials: dict[str, int] = {}
        """At which each linked device's catalogue was last looked at."""

    async def gather(self) -> None:
        hub = self._hub
        await hub.db.run(SQL.gather)
        serials = dict(await hub.db.rows(SQL.serials, devices=list(hub.bridge.links))) if hub.bridge.links else {}
        for device, serial in serials.items():
            if self._serials.get(device) != serial:
                await self._gather_withheld(await hub.authorities.load(device))
        self._serials = serials

    async def _gather_withheld(self, snapshot: Snapshot) -> None:
        connections = snapshot.connections.values()
        withheld = {
            f"{connection.id}:{digest_of([tool.name, tool.withheld])}": f"{connection.name}__{tool.name}"
            for connection in connections
            for tool in connection.tools
            if tool.withheld
        }
        unsettled = [connection.id for connection in connections if connection.state != "ready"]
        await self._hub.db.run(SQL.withheld, device=snapshot.device.id, withheld=to_json(withheld), unsettled=unsettled)
