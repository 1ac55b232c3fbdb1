"""What the parts of one hub pod share."""

from __future__ import annotations

from dataclasses import dataclass, field
from secrets import token_hex
from typing import TYPE_CHECKING

import trio

from gatepost.daemon.actors.supervisor import Actor
from gatepost.daemon.clock import steady_ms
from gatepost.daemon.home import Home
from gatepost.daemon.settings import Settings

from .database import Database
from .keys import HubKeys
from .meter import Meter
from .signals import Signals

if TYPE_CHECKING:
    from .admission import Admission
    from .authority import Authorities
    from .bridge import Bridge
    from .mcp import McpState
    from .outcomes import Waiters
    from .settlement import Settlement


@dataclass(eq=False)
class Hub:
    home: Home
    settings: Settings
    url: str
    """The origin that agents and devices use."""
    db: Database
    keys: HubKeys
    supervisor: Actor
    pod: str = field(default_factory=lambda: token_hex(8))
    started: int = field(default_factory=steady_ms)
    stopping: trio.Event = field(default_factory=trio.Event)
    meter: Meter = field(default_factory=Meter)
    signals: Signals = field(default_factory=Signals)

    # Each of these needs the hub in turn, so `app.assemble` fills them in.
    authorities: Authorities = field(init=False)
    admission: Admission = field(init=False)
    bridge: Bridge = field(init=False)
    settlement: Settlement = field(init=False)
    waiters: Waiters = field(init=False)
    mcp: McpState = field(init=False)

    async def reload(self) -> None:
        """Reads the key folder again."""
        self.keys.reload()
