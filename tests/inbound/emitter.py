"""A kit plugin that emits what it is told to."""

from typing import Any

from gatepost.plugin import InboundEvent, Plugin, WebhookDelivery

plugin = Plugin("emitter")


@plugin.read
def emit(ids: list[str], type: str = "note", conversation: str = "one", value: Any = None, padding: int = 0) -> str:
    """Emits one event for each id."""
    for identity in ids:
        plugin.emit(InboundEvent(identity, type, conversation, {"value": value, "padding": "x" * padding}))
    return "done"


@plugin.on_webhook
def read(delivery: WebhookDelivery) -> InboundEvent:
    return InboundEvent(delivery.delivery, delivery.event, "hooks", {"keys": sorted(delivery.payload)})


if __name__ == "__main__":
    plugin.run()
