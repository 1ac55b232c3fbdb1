"""Webhook endpoints: making, listing and removing them, and what each is bound to."""

from datetime import datetime
from secrets import token_hex
from types import NoneType

import msgspec
import trio

from gatepost.protocol.catalogue import Connection
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import WEBHOOK_PATH, Binding, RegisterWebhook, binding_of
from gatepost.protocol.requests.devices import DeviceView
from gatepost.protocol.requests.events import CreateWebhook, IssuedWebhook, ListWebhooks, RemoveWebhook, WebhookView

from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub
from ..owner.devices import live_devices, several_devices

SQL = load_queries(__file__)

_SEAL = "webhook secret"
_REGISTER_SECONDS = 45


class Endpoint(msgspec.Struct, frozen=True):
    id: str
    device: str
    device_name: str
    generation: int
    connection: str
    plugin: str
    repo: str | None
    secret: bytes
    created_at: datetime
    ended: str | None

    def unseal(self, hub: Hub) -> bytes:
        return hub.keys.unseal(_SEAL, self.secret)

    async def binding(self, hub: Hub) -> Binding | None:
        """As the device last published the connection, which only its owner can change. None once it has ended."""
        snapshot = await hub.authorities.load(self.device)
        for connection in snapshot.connections.values():
            if (connection.id, snapshot.device.generation) == (self.connection, self.generation):
                return binding_of(connection, self.generation)
        return None


async def find_endpoint(hub: Hub, endpoint_id: str) -> Endpoint:
    if endpoint := await hub.db.one(Endpoint, SQL.find, id=endpoint_id):
        return endpoint
    raise Refusal(Code.NOT_FOUND, "There is no such endpoint.", "Make one with `gatepost webhook create`.")


@OWNER
async def create_webhook(caller: Caller, request: CreateWebhook) -> IssuedWebhook:
    """The endpoint exists before it is registered, since GitHub pings it at once."""
    hub, endpoint, secret = caller.hub, token_hex(16), token_hex(32)
    device, connection = await _find_plugin(caller, request.plugin, request.device)
    await hub.db.run(
        SQL.create,
        id=endpoint,
        device=device.id,
        generation=device.generation,
        connection=connection.id,
        repo=request.repo,
        secret=hub.keys.seal(_SEAL, secret.encode()),
    )
    if request.repo:
        binding = binding_of(connection, device.generation)
        try:
            await _register(hub, device.id, RegisterWebhook(binding, request.repo, endpoint, secret))
        except BaseException:
            with trio.CancelScope(shield=True):
                await hub.db.run(SQL.remove, id=endpoint)
            raise
        await hub.db.run(SQL.supersede, id=endpoint)
    return IssuedWebhook(**msgspec.structs.asdict(await _view(hub, await find_endpoint(hub, endpoint))), secret=secret)


@OWNER
async def list_webhooks(caller: Caller, request: ListWebhooks) -> list[WebhookView]:
    found = await caller.hub.db.all(Endpoint, SQL.list, owner=caller.owner, device=caller.device)
    return [await _view(caller.hub, endpoint) for endpoint in found]


@OWNER
async def remove_webhook(caller: Caller, request: RemoveWebhook) -> WebhookView:
    for webhook in await list_webhooks(caller, ListWebhooks()):
        if webhook.id == request.id:
            await caller.hub.db.run(SQL.remove, id=webhook.id)
            return webhook
    raise Refusal(Code.NOT_FOUND, f"There is no webhook {request.id[:64]}.", "See `gatepost webhook list`.")


async def _register(hub: Hub, device: str, request: RegisterWebhook) -> None:
    with trio.move_on_after(_REGISTER_SECONDS):
        try:
            return await hub.bridge.ask(device, request, NoneType)
        except Refusal as refusal:
            if refusal.code is not Code.TOOL_ERROR:
                raise
            remedy = f"Check that the plugin's token may write the webhooks of {request.repo}, or leave out --repo."
            raise Refusal(refusal.code, refusal.message, remedy) from None
    remedy = f"Delete any new webhook in the settings of {request.repo}, and try again."
    raise Refusal(Code.TRANSPORT, f"The webhook was not registered within {_REGISTER_SECONDS} s.", remedy)


async def _find_plugin(caller: Caller, name: str, device_name: str | None) -> tuple[DeviceView, Connection]:
    found = [
        (device, connection)
        for device in await live_devices(caller, device_name)
        if (connection := (await caller.hub.authorities.load(device.id)).connections.get(name))
    ]
    remedy = "Add one on the device: `gatepost plugin add NAME --builtin github --secret token`."
    if not found:
        raise Refusal(Code.NOT_FOUND, f"There is no plugin named {name[:64]}.", remedy)
    if len(found) > 1:
        raise several_devices(device.name for device, _ in found)
    ((device, connection),) = found
    if connection.source == "url" or connection.kind not in (None, "github"):  # Any other may be built on the kit.
        raise Refusal(Code.INVALID_REQUEST, f"The plugin {name} takes no webhooks.", remedy)
    return device, connection


async def _view(hub: Hub, endpoint: Endpoint) -> WebhookView:
    return WebhookView(
        endpoint.id,
        f"{hub.url}{WEBHOOK_PATH}/{endpoint.id}",
        endpoint.plugin,
        endpoint.device_name,
        endpoint.repo,
        endpoint.created_at,
        endpoint.ended,
        await endpoint.binding(hub),
    )
