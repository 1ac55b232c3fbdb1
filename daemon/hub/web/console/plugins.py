"""The catalogue, and each connection with its tools, permissions and contract changes."""

from quart import Blueprint, Response, request

from gatepost.daemon.builtin.catalog import catalog
from gatepost.protocol.contracts import contract_diff
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.actions import ListActions, RequestAction
from gatepost.protocol.requests.devices import Probe, ProbeResult
from gatepost.protocol.requests.permissions import ListTools, SetPermission

from ... import device_actions
from ...authority import Snapshot
from ...owner import devices, permissions
from .door import Visit, checked, signed_in
from .pages import page, see_other
from .values import unified

blueprint = Blueprint("plugins", __name__, url_prefix="/plugins")

_ALLOWANCE_SECONDS = 7200


@blueprint.get("")
@signed_in()
async def index(visit: Visit) -> Response:
    actions = await device_actions.list_actions(visit.caller, ListActions())
    return page(
        "plugins.html",
        snapshots=await live_snapshots(visit),
        catalogue=catalog(),
        actions=[action for action in actions if action.state in ("requested", "claimed")],
    )


@blueprint.post("")
@signed_in()
async def configure(visit: Visit) -> Response:
    form = await request.form
    asked = checked(RequestAction, kind=form.get("kind"), label=form.get("label"), device=form.get("device"))
    await device_actions.request_action(visit.caller, asked)
    return see_other("plugins.index")


@blueprint.get("/<device>/<plugin>")
@signed_in()
async def show(visit: Visit, device: str, plugin: str) -> Response:
    return await _page(visit, device, plugin)


@blueprint.post("/<device>/<plugin>")
@signed_in()
async def probe(visit: Visit, device: str, plugin: str) -> Response:
    return await _page(visit, device, plugin, await devices.probe(visit.caller, Probe(device, plugin)))


@blueprint.post("/<device>/<plugin>/<tool>")
@signed_in()
async def permit(visit: Visit, device: str, plugin: str, tool: str) -> Response:
    rule = (await request.form).get("rule")
    rule, seconds = ("allow", _ALLOWANCE_SECONDS) if rule == "allow for a time" else (rule, None)
    asked = checked(SetPermission, tool=tool, rule=rule, seconds=seconds, device=device)
    await permissions.set_permission(visit.caller, asked)
    return see_other("plugins.show", device=device, plugin=plugin)


async def live_snapshots(visit: Visit, name: str | None = None) -> list[Snapshot]:
    load = visit.caller.hub.authorities.load
    return [await load(device.id) for device in await devices.live_devices(visit.caller, name)]


async def _page(visit: Visit, device: str, plugin: str, probed: ProbeResult | None = None) -> Response:
    (snapshot,) = await live_snapshots(visit, device)
    if not (connection := snapshot.connections.get(plugin)):
        raise Refusal(Code.NOT_FOUND, f"{device} has no plugin named {plugin[:64]}.", "See the list of plugins.")
    tools = await permissions.list_tools(visit.caller, ListTools(device))
    return page(
        "plugin.html",
        device=snapshot.device,
        connection=connection,
        tools=[tool for tool in tools if tool.plugin == plugin and not tool.withheld],
        changes=[
            (tool, unified(contract_diff(tool.accepted, tool.withheld.offered)))
            for tool in connection.tools
            if tool.withheld
        ],
        probed=probed,
    )
