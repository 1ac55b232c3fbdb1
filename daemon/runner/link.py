"""The runner's end of one link: its wire, its fence, and hub time as it stands on that link."""

import getpass
import os
from collections.abc import Callable
from secrets import token_hex

import trio

from gatepost.capabilities.call import Fence
from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.tickets import GestureTicket, LeaseGrant, LeaseProof, order_digest
from gatepost.capabilities.trust import Trust, check_validity
from gatepost.daemon.wire import Wire
from gatepost.protocol.calls import Receipt
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.orders import Order

from .handshake import open_from_hub

_PRECISE_MS = 1000


class Link:
    def __init__(
        self, wire: Wire, trust: Trust, signer: Signer, owner: str, proof: LeaseProof, clock: Callable[[], int]
    ) -> None:
        self.wire, self.trust, self.signer, self.clock = wire, trust, signer, clock
        self.fence = Fence(owner, proof.device, proof.generation, proof.channel, proof.app_version, "", 0)
        self.grant: LeaseGrant | None = None
        self.seen: dict[str, int] = {}
        """Each call id that came on this link, until its capability has expired."""
        self.barred: set[str] = set()
        """Ids that the runner has sworn it never dispatched."""
        self.forgotten = 0
        """No capability that expires by this time is still in `seen`."""
        self.precise = False
        """The last grant came quickly. A slow one may have set hub time too early, so that calls seem misdated."""
        self._offset = 0
        self._unsigned: list[Receipt] = []
        self._signed: list[Signed] = []

    def now(self) -> int:
        return self.hub_time(self.clock())

    def hub_time(self, reading: int) -> int:
        return reading + self._offset

    def take_grant(self, signed: Signed, nonce: str, asked_at: int) -> LeaseGrant:
        """The lease is counted from when it was asked for, so it ends here no later than at the hub."""
        grant = open_from_hub(LeaseGrant, signed, Purpose.LEASE_GRANT, self.trust)
        check_validity(self.trust, signed.key, grant.issued_at)
        if grant.nonce != nonce or (self.grant and grant.link != self.grant.link):
            raise Refusal(Code.PROTOCOL, "The hub's grant answers another request.")
        self.precise, at_least = self.clock() - asked_at < _PRECISE_MS, grant.issued_at - self.clock()
        self._offset = at_least if self.precise or not self.grant else max(at_least, self._offset)
        self.grant, self.fence.link = grant, grant.link
        self.fence.lease_until = self.hub_time(asked_at) + grant.lasts
        return grant

    def gesture(self, order: Order) -> Signed:
        ticket = GestureTicket(self.fence.link, token_hex(16), order_digest(order), _account(), self.now())
        return self.signer.sign(Purpose.GESTURE, ticket)

    async def sign(self, receipt: Receipt, alone: bool) -> Signed:
        """Yields once unless its call is alone, so that the receipts of calls that end together share a signature."""
        unsigned, signed, index = self._unsigned, self._signed, len(self._unsigned)
        unsigned.append(receipt)
        if not alone:
            await trio.lowlevel.checkpoint()
        if not signed:
            self._unsigned, self._signed = [], []
            signed += self.signer.sign_together(Purpose.RECEIPT, unsigned)
        return signed[index]

    def forget_expired(self) -> None:
        """Only when every frame that has arrived has been handled."""
        horizon, expired = self.hub_time(self.wire.receiving_since), []
        for call, expires_at in self.seen.items():
            if expires_at > horizon:
                break
            expired.append(call)
        for call in expired:
            self.forgotten = max(self.forgotten, self.seen.pop(call))


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under an id that has no name.
        return str(os.getuid())
