"""An owner's operations on devices."""

from datetime import datetime

from ..codec import Message
from ..orders import Request


class Pair(Request, frozen=True):
    owner_commands: bool = True


class PairingCode(Message, frozen=True):
    code: str
    hub: str
    expires_in: int


class ListDevices(Request, frozen=True):
    """Answered with a list of `DeviceView`."""


class DeviceView(Message, frozen=True):
    id: str
    name: str
    generation: int
    online: bool
    revoked: bool
    suspended: bool
    owner_commands: bool
    app_version: str | None
    seen_at: datetime | None
    public_key: str | None
    """In hex. A revoked device has none."""


class RevokeDevice(Request, frozen=True):
    """Answered with the `DeviceView`."""

    name: str


class Probe(Request, frozen=True):
    """Sends a signed `tools.list` down the whole call path. Answered with a `ProbeResult`."""

    device: str
    plugin: str


class ProbeResult(Message, frozen=True):
    call: str
    milliseconds: float
