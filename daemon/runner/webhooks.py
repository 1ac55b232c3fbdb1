"""Webhooks on the device: the plugin reads each delivery, and the journal has its event before the hub is answered."""

import trio

from gatepost.protocol.codec import Json, convert, parse_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import WEBHOOK_PATH, Binding, DeliverWebhook, DeliveryAck, RegisterWebhook, binding_of
from gatepost.protocol.provider import (
    DELIVER_WEBHOOK,
    REGISTER_WEBHOOK,
    Extension,
    WebhookDelivery,
    WebhookReading,
    WebhookRegistration,
)

from .plugins.provider import Provider
from .runner import FROM_HUB, Asked


@FROM_HUB
async def deliver_webhook(asked: Asked, request: DeliverWebhook) -> DeliveryAck:
    runner, link, data = asked.runner, asked.link, bytes(request.payload)
    delivery = WebhookDelivery(
        request.event, request.delivery, convert(parse_json(data, runner.settings.max_json_depth), Json)
    )
    reading = None
    with trio.move_on_after(max(request.deadline - link.now(), 0) / 1000):
        provider = await _bound_provider(asked, request.binding)
        reading = await provider.request(DELIVER_WEBHOOK, delivery, WebhookReading)
    if reading is None or link.now() >= request.deadline:
        raise Refusal(Code.EXPIRED, "The plugin did not read the delivery in time.")
    if reading.event:
        _check_binding(asked, request.binding)
        await runner.events.add(provider.connection, reading.event, digest_bytes(data))
    return DeliveryAck(request.digest, reading.event.id if reading.event else None)


@FROM_HUB
async def register_webhook(asked: Asked, request: RegisterWebhook) -> None:
    """The address is made here from the trust file, so a hub cannot have a repository's events sent elsewhere."""
    url = f"{asked.link.trust.hub}{WEBHOOK_PATH}/{request.endpoint}"
    provider = await _bound_provider(asked, request.binding)
    await provider.request(REGISTER_WEBHOOK, WebhookRegistration(request.repo, url, request.secret), Extension)


async def _bound_provider(asked: Asked, binding: Binding) -> Provider:
    await _check_binding(asked, binding).settled()
    await trio.lowlevel.checkpoint_if_cancelled()
    return _check_binding(asked, binding)


def _check_binding(asked: Asked, binding: Binding) -> Provider:
    fence, provider = asked.link.fence, asked.runner.plugins.find(binding.connection)
    if fence.revoked or asked.link.now() >= fence.lease_until:
        raise Refusal(Code.LEASE_FAILED)
    if provider is None or binding_of(provider.connection, fence.generation) != binding:
        raise Refusal(Code.FENCED, "The plugin has changed since the hub last heard of it.", "Try again.")
    return provider
