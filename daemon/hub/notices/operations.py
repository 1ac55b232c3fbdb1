"""Setting, showing, removing and trying an owner's webhook. One that is set on a device takes that device's notices."""

from secrets import token_hex

import trio

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.notices import (
    ListNoticeWebhooks,
    NoticeTrial,
    NoticeWebhookView,
    RemoveNoticeWebhooks,
    SetNoticeWebhook,
    ShowNotice,
    TryNotices,
)

from ..caller import OWNER, Caller
from ..database import load_queries
from ..owner.devices import live_device, live_devices
from .courier import show

SQL = load_queries(__file__)


@OWNER
async def set_notice_webhook(caller: Caller, request: SetNoticeWebhook) -> NoticeWebhookView:
    from ..public_web import web_url  # These bring an HTTP client, which most hubs never need.
    from .webhook import SEAL_PURPOSE

    device = await live_device(caller, None) if caller.device else None
    url = web_url(request.url.strip(), ("https",) if caller.device else ("https", "http"))
    origin = f"{url.scheme}://{url.netloc.decode()}"
    format = request.format or ("slack" if url.host == "hooks.slack.com" else "ntfy")
    await caller.hub.db.run(
        SQL.set,
        id=token_hex(8),
        owner=caller.owner,
        device=caller.device,
        generation=device and device.generation,
        url=caller.hub.keys.seal(SEAL_PURPOSE, str(url).encode()),
        origin=origin,
        format=format,
    )
    return NoticeWebhookView(origin, format, device.name if device else None, None)


@OWNER
async def list_notice_webhooks(caller: Caller, request: ListNoticeWebhooks) -> list[NoticeWebhookView]:
    rows = await caller.hub.db.rows(SQL.list, owner=caller.owner, device=caller.device)
    return [NoticeWebhookView(*row) for row in rows]


@OWNER
async def remove_notice_webhooks(caller: Caller, request: RemoveNoticeWebhooks) -> list[NoticeWebhookView]:
    removed = await list_notice_webhooks(caller, ListNoticeWebhooks())
    await caller.hub.db.run(SQL.remove, owner=caller.owner, device=caller.device)
    return removed


@OWNER
async def try_notices(caller: Caller, request: TryNotices) -> list[NoticeTrial]:
    from .webhook import Webhook, post

    hub, trials = caller.hub, []
    notice = ShowNotice("This is a test", ("Notices will reach you here.", f"{hub.url}/"))

    async def try_webhook(webhook: Webhook) -> None:
        trials.append(NoticeTrial(webhook.origin, await post(hub, webhook, notice)))

    async def try_desktop(device: str, name: str) -> None:
        try:
            failure = await show(hub, device, notice)
        except Refusal as refusal:
            failure = refusal.message
        trials.append(NoticeTrial(f"the desktop of {name}", failure))

    webhooks = await hub.db.all(Webhook, SQL.webhooks, owner=caller.owner, device=caller.device)
    devices = await live_devices(caller, None)
    async with trio.open_nursery() as nursery:
        for webhook in webhooks:
            nursery.start_soon(try_webhook, webhook)
        for device in devices:
            if device.online:
                nursery.start_soon(try_desktop, device.id, device.name)
    return sorted(trials, key=lambda trial: trial.to)
