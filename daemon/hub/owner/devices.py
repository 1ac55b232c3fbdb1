"""Pairing, listing, revoking and probing devices."""

from collections.abc import Iterable

import trio

from gatepost.capabilities.pairing import PAIRING_SECONDS
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.devices import (
    DeviceView,
    ListDevices,
    Pair,
    PairingCode,
    Probe,
    ProbeResult,
    RevokeDevice,
)
from gatepost.protocol.states import State

from .. import calls, devices
from ..caller import OWNER, Caller
from ..database import load_queries

SQL = load_queries(__file__)


@OWNER
async def pair(caller: Caller, request: Pair) -> PairingCode:
    if caller.device:
        raise Refusal(Code.NOT_PERMITTED, "A device cannot invite another.", "Run `gatepost pair` on the hub's host.")
    code = await devices.make_pairing(caller.hub, caller.owner, request.owner_commands)
    return PairingCode(code, caller.hub.url, PAIRING_SECONDS)


@OWNER
async def list_devices(caller: Caller, request: ListDevices) -> list[DeviceView]:
    return await caller.hub.db.all(DeviceView, SQL.list, owner=caller.owner, device=caller.device)


@OWNER
async def revoke_device(caller: Caller, request: RevokeDevice) -> DeviceView:
    await devices.revoke(caller.hub, (await find_device(caller, request.name)).id)
    return await find_device(caller, request.name)


@OWNER
async def probe(caller: Caller, request: Probe) -> ProbeResult:
    device = await live_device(caller, request.device)
    began = trio.current_time()
    outcome = await calls.probe(caller.hub, device.id, request.plugin)
    if outcome.state is not State.SUCCEEDED or not outcome.call:
        raise Refusal(outcome.code or Code.UNCERTAIN, outcome.message or "")
    return ProbeResult(outcome.call, round((trio.current_time() - began) * 1000, 1))


async def find_device(caller: Caller, name: str) -> DeviceView:
    for device in await list_devices(caller, ListDevices()):
        if device.name == name:
            return device
    here = " A command on a device acts for that device alone." if caller.device else ""
    raise Refusal(Code.NOT_FOUND, f"There is no device named {name[:64]}.{here}", "See `gatepost device list`.")


async def live_devices(caller: Caller, name: str | None) -> list[DeviceView]:
    """The named device, or else all that are not revoked."""
    if name is None:
        return [device for device in await list_devices(caller, ListDevices()) if not device.revoked]
    if (device := await find_device(caller, name)).revoked:
        raise Refusal(Code.DEVICE_REVOKED, f"The device {name} was revoked.")
    return [device]


async def live_device(caller: Caller, name: str | None) -> DeviceView:
    """The name may be left out where there is only one."""
    found = await live_devices(caller, name)
    if not found:
        raise Refusal(Code.NOT_FOUND, f"The owner {caller.owner} has no device.", "Add one with `gatepost pair`.")
    if len(found) > 1:
        raise several_devices(device.name for device in found)
    return found[0]


def several_devices(names: Iterable[str]) -> Refusal:
    return Refusal(Code.INVALID_REQUEST, f"That fits several devices: {', '.join(names)}.", "Choose one with --device.")
