"""Devices: their health, pairing and revoking."""

from quart import Blueprint, Response, request

from gatepost.protocol.errors import Code
from gatepost.protocol.requests.devices import ListDevices, Pair, PairingCode, RevokeDevice

from ...owner import devices
from .door import Visit, signed_in
from .pages import page, see_other

blueprint = Blueprint("devices", __name__, url_prefix="/devices")


@blueprint.get("")
@signed_in()
async def index(visit: Visit) -> Response:
    return await _page(visit)


@blueprint.post("")
@signed_in()
async def pair(visit: Visit) -> Response:
    return await _page(visit, await devices.pair(visit.caller, Pair("owner_commands" in await request.form)))


@blueprint.post("/<device>/revoke")
@signed_in()
async def revoke(visit: Visit, device: str) -> Response:
    await devices.revoke_device(visit.caller, RevokeDevice(device))
    return see_other("devices.index")


async def _page(visit: Visit, pairing: PairingCode | None = None) -> Response:
    found = await devices.list_devices(visit.caller, ListDevices())
    snapshots = {
        device.id: await visit.caller.hub.authorities.load(device.id) for device in found if not device.revoked
    }
    return page("devices.html", devices=found, snapshots=snapshots, pairing=pairing, Code=Code)
