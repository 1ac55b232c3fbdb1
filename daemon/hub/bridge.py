"""Carries a call to the link that holds its device. It stores nothing, and never waits for a device."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from gatepost.daemon.actors.mailbox import Mailbox
from gatepost.daemon.actors.supervisor import Actor
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Cancel, Progress
from gatepost.protocol.orders import Request
from gatepost.protocol.states import State

from .authority import Device
from .drafts import Dispatch, Draft
from .hub import Hub
from .outcomes import Outcome
from .settlement import Move, Settle

if TYPE_CHECKING:
    from .link import Link

T = TypeVar("T")
Carried = tuple[Dispatch, str | None]
"""A call, and the link that has claimed it."""


class Bridge:
    """The bridge within one pod."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.links: dict[str, Link] = {}
        """This pod's, by device id."""
        self.mailbox: Mailbox[Carried] = Mailbox(4096)
        self.foreseen: Mailbox[Carried] = Mailbox(4096)
        """Calls whose commit is under way. They are signed meanwhile, and leave only if it admits them."""

    @property
    def redis_up(self) -> bool | None:
        """None for a hub that has no Redis."""
        return None

    async def start(self, supervisor: Actor) -> None:
        supervisor.start("bridge", self.serve, self.mailbox)
        supervisor.start("signing", self._sign_ahead, self.foreseen)

    async def drain(self) -> None:
        """Returns once nothing is left to pass to another pod."""

    def link_to(self, device: Device) -> "Link | None":
        """The link that carries this device's calls, if it is on this pod. Refuses if the device is offline."""
        link = self.links.get(device.id)
        if link is None or link.nonce != device.link or not link.open or device.suspended:
            raise offline(device.name)
        return link

    async def reach(self, device: Device) -> None:
        """Refuses unless a call could be carried to the device now."""
        self.link_to(device)

    def reserve(self, device: Device, dispatch: Dispatch) -> str | None:
        """Takes one of the device's places, and gives the link that the commit can claim the call for."""
        link = self.link_to(device)
        return link.reserve(dispatch) if link else None

    def route(self, draft: Draft) -> None:
        """Readies a draft for its commit. An absent device refuses it, and a busy one raises."""
        if not draft.dispatch:
            return
        try:
            if draft.row.state is State.IN_FLIGHT:
                draft.row.link = self.reserve(draft.snapshot.device, draft.dispatch)
            else:
                self.link_to(draft.snapshot.device)
        except Refusal as refusal:
            if refusal.code is Code.OVERLOADED:
                raise
            draft.refuse(refusal)

    def release(self, device: str, call: str) -> None:
        if link := self.links.get(device):
            link.sent.pop(call, None)

    async def carry(self, dispatch: Dispatch, claimed_by: str | None) -> None:
        """Takes a call that has been committed as in flight."""
        await self.mailbox.send((dispatch, claimed_by))

    async def cancel(self, device: str, call: str) -> None:
        if link := self.links.get(device):
            link.wire.post(Cancel(call))

    async def ask(self, device: str, request: Request, kind: type[T]) -> T:
        """Runs an operation on the device's runner."""
        snapshot = await self.hub.authorities.load(device)
        link = self.link_to(snapshot.device)
        assert link
        return await link.wire.ask(request, kind)

    def progress(self, progress: Progress) -> None:
        self.hub.waiters.progress(progress)

    def ended(self, outcome: Outcome) -> None:
        """Hands the outcome of a call that is not kept to its caller."""
        assert outcome.call
        self.hub.waiters.end(outcome.call, outcome)

    async def serve(self) -> None:
        async for batch in self.mailbox.batches():
            await self.send(batch)

    async def send(self, batch: Sequence[Carried]) -> None:
        """Once, and only on the link that claimed the call."""
        for link, dispatches in self._by_link(batch):
            try:
                if link is None or link.wire.ended:
                    raise Refusal(Code.TRANSPORT, "The link to the device was lost.")
                link.send(dispatches)
            except Refusal as refusal:
                for dispatch in dispatches:
                    await self.hub.settlement.send(Settle(Move.interrupt(dispatch.call, refusal.message)))

    async def _sign_ahead(self) -> None:
        async for batch in self.foreseen.batches():
            for link, dispatches in self._by_link(batch):
                if link:
                    link.sign(dispatches)

    def _by_link(self, batch: Sequence[Carried]) -> Iterator[tuple["Link | None", list[Dispatch]]]:
        groups: dict[tuple[str, str | None], list[Dispatch]] = {}
        for dispatch, claimed_by in batch:
            groups.setdefault((dispatch.device, claimed_by), []).append(dispatch)
        for (device, claimed_by), dispatches in groups.items():
            link = self.links.get(device)
            yield link if link and link.nonce == claimed_by else None, dispatches


def offline(name: str) -> Refusal:
    return Refusal(Code.DEVICE_OFFLINE, f"The device {name} is not connected, so nothing ran.")
