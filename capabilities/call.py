"""The call capability, and the fence that it must pass on its device.

`verify` is the only maker of a `VerifiedCall`. It settles what cannot change: who signed, for whom, when, and over
which body. `Fence.check` settles what can, so a runner asks it again just before the provider's first byte.
"""

from dataclasses import dataclass, field

import msgspec

from gatepost.protocol.calls import LISTING, Approval, Authority, Body, PathCaveat, authority_of
from gatepost.protocol.catalogue import Connection, Id, Tool
from gatepost.protocol.codec import Message, convert, parse_json
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Call, RaiseFence

from .keys import Purpose
from .trust import Trust

ARRIVAL_MS = 10_000
"""How long a capability has to start arriving."""
_CLOCK_SLACK_MS = 2_000
_BODY_DEPTH = 300  # The hub holds arguments to max_json_depth. This only keeps the stack safe.


class Capability(Message, frozen=True, omit_defaults=True):
    """Times are hub time, in milliseconds since 1970."""

    key: str
    owner: str
    device: str
    channel: str
    app_version: str
    link: str
    call: Id
    token: str | None
    authority: Authority
    authority_digest: str
    body_digest: Id
    issued_at: int
    expires_at: int
    deadline: int
    approval: Approval | None = None
    paths: tuple[PathCaveat, ...] = ()


class VerifiedCall(msgspec.Struct, frozen=True):
    id: str
    capability: Capability
    body: Body


@dataclass(slots=True)
class Fence:
    """What a runner holds true for the life of one link."""

    owner: str
    device: str
    generation: int
    channel: str
    app_version: str
    link: str
    lease_until: int
    permissions: dict[str, int] = field(default_factory=dict)
    revoked_tokens: set[str] = field(default_factory=set)
    revoked: bool = False

    def lift(self, change: RaiseFence) -> None:
        self.revoked |= change.generation > self.generation
        self.revoked_tokens.update(change.tokens)
        for connection, revision in change.permissions.items():
            self.permissions[connection] = max(revision, self.permissions.get(connection, 0))

    def check(self, call: VerifiedCall, connection: Connection, served: tuple[Tool, str] | None, now: int) -> bool:
        """Refuses stale work, and says whether the call is a write. `served` is the tool and its contract's digest."""
        capability, authority = call.capability, call.capability.authority
        if self.revoked or authority.generation != self.generation:
            raise _fenced("the device's generation")
        if now >= self.lease_until:
            raise Refusal(Code.LEASE_FAILED, "The device had no lease.", "Call again.")
        if capability.token in self.revoked_tokens:
            raise _fenced("its token")
        if authority.permission_revision < self.permissions.get(connection.id, 0):
            raise _fenced("its permission")

        name, contract, write = LISTING, LISTING, False
        if call.body.method == "tools.call":
            if served is None or served[0].withheld or served[1] != authority.tool.contract:
                raise Refusal(Code.CONTRACT_CHANGED)
            name, contract, write = served[0].name, served[1], served[0].write
        own = authority_of(connection, name, contract, self.generation, authority.permission_revision)
        if own != authority:
            stale = next(f for f in Authority.__struct_fields__ if getattr(own, f) != getattr(authority, f))
            raise _fenced(f"its {stale.replace('_', ' ')}")

        if write and capability.approval is None:
            raise Refusal(Code.APPROVAL_MISSING)
        if write and capability.approval and capability.approval.kind == "allowance" and not connection.reach.local:
            raise Refusal(Code.APPROVAL_MISSING, "An allowance covers local writes alone, and this one is external.")
        self.permissions[connection.id] = authority.permission_revision
        return write


def verify(frame: Call, trust: Trust, fence: Fence, arrived: int) -> VerifiedCall:
    capability = trust.open(Capability, frame.capability, Purpose.CALL, arrived)
    for name, bound, expected in (
        ("key", capability.key, frame.capability.key),
        ("owner", capability.owner, fence.owner),
        ("device", capability.device, fence.device),
        ("channel", capability.channel, fence.channel),
        ("version", capability.app_version, fence.app_version),
        ("link", capability.link, fence.link),
        ("call", capability.call, frame.call),
    ):
        if bound != expected:
            raise Refusal(Code.MISADDRESSED, f"The capability was signed for another {name}.")
    if not capability.issued_at - _CLOCK_SLACK_MS <= arrived < capability.expires_at:
        raise Refusal(Code.EXPIRED, "The call did not reach its device in the time that its capability allows.")
    if capability.expires_at - capability.issued_at > ARRIVAL_MS:
        raise Refusal(Code.PROTOCOL, "The capability lives longer than one may.")
    if capability.authority_digest != digest_of(capability.authority):
        raise _fenced("its authority digest")
    if capability.body_digest != digest_bytes(frame.body):
        raise Refusal(Code.BAD_SIGNATURE, "The body is not the one that was signed.")
    try:
        body = convert(parse_json(frame.body, _BODY_DEPTH), Body)
    except Refusal as refusal:
        raise Refusal(Code.PROTOCOL, f"The call's body is malformed. {refusal.message}") from None
    return VerifiedCall(frame.call, capability, body)


def _fenced(what: str) -> Refusal:
    return Refusal(Code.FENCED, f"The call did not run, because {what} changed after it was admitted.")
