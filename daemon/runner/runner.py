"""What the parts of one runner share, and what it does when its hub or its owner asks."""

from collections.abc import Callable
from dataclasses import dataclass

from gatepost.capabilities.rotation import UpdateKeys, current_key
from gatepost.daemon.actors.supervisor import Actor, Backoff
from gatepost.daemon.clock import steady_ms
from gatepost.daemon.home import Home
from gatepost.daemon.operations import Operations
from gatepost.daemon.settings import Settings
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import OwnerCommand, RaiseFence
from gatepost.protocol.orders import Order
from gatepost.protocol.provider import InboundEvent

from .calls import Calls
from .enrolment import load_enrolment, load_trust
from .events import Events
from .journal import Journal, Store
from .lease import Connect, Lease
from .link import Link
from .plugins import Plugins
from .rotation import take_updates


class Runner:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        supervisor: Actor,
        store: Store,
        connect: Connect | None = None,
        clock: Callable[[], int] = steady_ms,
    ) -> None:
        self.home, self.settings, self.supervisor, self.clock = home, settings, supervisor, clock
        self.enrolment = load_enrolment(home)
        self.journal = Journal(store)
        self.plugins = Plugins(home, settings, self)
        self.calls = Calls(self)
        self.lease = Lease(self, connect)
        self.events = Events(self)
        self.providers = supervisor.group("providers")

    @property
    def name(self) -> str:
        return self.enrolment.name

    @property
    def blockers(self) -> list[Refusal]:
        """What keeps the device as a whole from serving calls."""
        return [failure for failure in (self.lease.failure, self.journal.failure) if failure]

    def start(self) -> None:
        self.plugins.start(self.providers)
        self.supervisor.start("journal", self.journal.serve, self.journal.mailbox)
        self.supervisor.start("runner", self.calls.serve, self.calls.mailbox)
        self.supervisor.start("lease", self.lease.serve, self.lease.mailbox)
        self.supervisor.start("events", self.events.serve, backoff=Backoff(cap=2))
        self.supervisor.start("catalogue", self._follow_catalogue)

    async def reload(self) -> None:
        """Reads the trust file again."""
        trust = load_trust(self.home)
        if self.lease.link:
            self.lease.link.trust = trust

    async def catalogue_changed(self) -> None:
        await self.lease.published()

    async def emit(self, connection: Connection, event: InboundEvent) -> None:
        await self.events.add(connection, event)

    async def obey(self, link: Link, order: Order) -> bytes:
        return await FROM_HUB.run(Asked(self, link), order)

    async def as_owner(self, order: Order) -> bytes:
        """Has the hub run an owner's operation, for this device alone."""
        link = self.lease.online()
        return await link.wire.order(Order.of(OwnerCommand(link.gesture(order), order)))

    async def _follow_catalogue(self) -> None:
        while True:
            changed = self.plugins.changed.upcoming
            await self.lease.published()
            await changed.wait()


@dataclass(frozen=True)
class Asked:
    runner: Runner
    link: Link


FROM_HUB: Operations[Asked] = Operations()
"""What a hub can ask of a runner. None of it takes a command line, a path or a grant."""
ADMIN: Operations[Runner] = Operations()
"""What the runner's admin socket answers itself, besides the plugins' operations."""


@FROM_HUB
async def raise_fence(asked: Asked, request: RaiseFence) -> None:
    asked.link.fence.lift(request)


@FROM_HUB
async def update_keys(asked: Asked, request: UpdateKeys) -> str:
    asked.link.trust = take_updates(asked.runner.home, request)
    return current_key(asked.link.trust)
