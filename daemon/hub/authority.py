"""A device's live authority: its catalogue, the owner's rules and its tokens, as of one serial.

A pod keeps the last snapshot that it read, but trusts it for nothing: admission commits a call only if the device's
serial is still the snapshot's. Every change advances the serial, so no copy can outlive a revocation.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import msgspec
import trio

from gatepost.protocol.calls import Authority, authority_of
from gatepost.protocol.catalogue import Connection, Tool, exposed_name
from gatepost.protocol.contracts import Contract
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal

from .database import load_queries
from .hub import Hub

SQL = load_queries(__file__)

Permission = Literal["allow", "ask", "deny"]
LONGEST_ALLOWANCE = 86_400


class Device(msgspec.Struct, frozen=True):
    id: str
    owner: str
    name: str
    generation: int
    revoked: bool
    suspended: bool
    owner_commands: bool
    serial: int
    pod: str | None
    link: str | None
    leased: bool
    seen: str | None
    """When a link last connected or renewed its lease."""

    @property
    def online(self) -> bool:
        return self.link is not None and self.leased and not self.revoked and not self.suspended


class Token(msgspec.Struct, frozen=True):
    id: str
    name: str
    generation: int
    public_key: bytes
    tools: tuple[str, ...]
    expires_at: float | None
    revoked: bool
    suspended: bool


class Rule(msgspec.Struct, frozen=True):
    connection: str
    tool: str
    rule: Permission
    until: float | None
    basis: str | None
    set_by: str


@dataclass(frozen=True, slots=True)
class Served:
    """A tool with an accepted contract that its provider still offers."""

    name: str
    """`PLUGIN__TOOL`."""
    connection: Connection
    contract: Contract
    write: bool
    authority: Authority
    authority_digest: str
    rule: Rule | None

    @property
    def basis(self) -> str:
        """What an allowance is given for: this contract, code, and set of grants."""
        return digest_of(msgspec.structs.replace(self.authority, permission_revision=0))

    def permission(self, now: float) -> Permission:
        """Whatever is stored, this allows a write only if it is local, for a time, and as the owner saw it."""
        rule = self.rule
        if rule is None or (rule.until is not None and rule.until <= now):
            return "ask" if self.write else "allow"
        if rule.rule == "allow" and self.write:
            timed = rule.until is not None and rule.until <= now + LONGEST_ALLOWANCE + 60
            return "allow" if timed and self.connection.reach.local and rule.basis == self.basis else "ask"
        return rule.rule


@dataclass(slots=True)
class Snapshot:
    device: Device
    connections: dict[str, Connection]
    """By plugin name."""
    permission_revisions: dict[str, int]
    """By connection id."""
    served: dict[str, Served]
    withheld: dict[str, Tool]
    own_names: dict[tuple[str, str], str]
    """From a plugin and its own name for a tool, to `PLUGIN__TOOL`."""
    tokens: dict[str, Token]


class Authorities:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.last: dict[str, Snapshot] = {}
        """Possibly stale."""
        self._loading: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)

    def changed(self, device: str) -> trio.Event:
        return self._hub.signals.upcoming(f"device:{device}")

    async def load(self, device: str) -> Snapshot:
        """The authority as it is now. The serial is read first, so it is never newer than the rest."""
        row = await self._hub.db.one(Device, SQL.device, device=device)
        if row is None:
            raise Refusal(Code.NOT_FOUND, "There is no such device.")
        async with self._loading[device]:
            known = self.last.get(device)
            if known is None or known.device.serial < row.serial:
                known = self.last[device] = await self._read(row)
            elif known.device.serial == row.serial:
                known.device = row
        return known

    async def _read(self, device: Device) -> Snapshot:
        db = self._hub.db
        reports = await db.rows(SQL.connections, device=device.id)
        rules = {(rule.connection, rule.tool): rule for rule in await db.all(Rule, SQL.rules, device=device.id)}
        tokens = {token.id: token for token in await db.all(Token, SQL.tokens, device=device.id)}
        snapshot = Snapshot(device, {}, {}, {}, {}, {}, tokens)
        for report, revision in reports:
            connection = msgspec.json.decode(report, type=Connection)
            snapshot.connections[connection.name] = connection
            snapshot.permission_revisions[connection.id] = revision
            for tool in connection.tools:
                name = exposed_name(tool.name, connection.name)
                snapshot.own_names[connection.name, exposed_name(tool.name)] = name
                snapshot.own_names[connection.name, tool.name] = name
                if tool.withheld or not tool.accepted:
                    snapshot.withheld[name] = tool
                    continue
                authority = authority_of(connection, tool.name, digest_of(tool.accepted), device.generation, revision)
                rule = rules.get((connection.id, tool.name))
                served = Served(name, connection, tool.accepted, tool.write, authority, digest_of(authority), rule)
                snapshot.served[name] = served
        return snapshot
