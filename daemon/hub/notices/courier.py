"""Delivers notices. Each destination gets all that it has not been told in one message, and then a quiet spell."""

from contextlib import suppress

import structlog
import trio

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.notices import ShowNotice

from ..database import load_queries
from ..hub import Hub
from .causes import Causes
from .wording import Notice, compose

SQL = load_queries(__file__)
log = structlog.get_logger()

_PAUSE_SECONDS = 1
_QUIET_SECONDS = 5
_DESKTOP_SECONDS = 10
_DESKTOP = "desktop"


async def serve_notices(hub: Hub) -> None:
    causes = Causes(hub)
    busy: set[str] = set()
    async with trio.open_nursery() as nursery:
        while True:
            await trio.sleep(_PAUSE_SECONDS)
            await causes.gather()
            idle = hub.bridge.links.keys() - busy
            for device, owner in await hub.db.rows(SQL.desktops, devices=idle) if idle else ():
                busy.add(device)
                nursery.start_soon(_tell_desktop, hub, owner, device, busy)
            for (webhook,) in await hub.db.rows(SQL.lease_webhooks):
                nursery.start_soon(_tell_webhook, hub, webhook)


async def show(hub: Hub, device: str, notice: ShowNotice) -> str | None:
    """Why the device did not show it, or None. A refusal means that it could not be asked."""
    with trio.move_on_after(_DESKTOP_SECONDS):
        failure: str | None = await hub.bridge.ask(device, notice, str | None)  # type: ignore[arg-type]
        return failure
    raise Refusal(Code.TRANSPORT, "The device did not answer.")


async def _tell_desktop(hub: Hub, owner: str, device: str, busy: set[str]) -> None:
    """A device with no desktop counts as told, and is not asked again."""
    with suppress(Refusal):
        if notices := await hub.db.all(Notice, SQL.untold, owner=owner, device=device, to=_DESKTOP):
            await show(hub, device, compose(notices, hub.url))
            await hub.db.run(SQL.told, notices=[notice.id for notice in notices], to=_DESKTOP)
    await trio.sleep(_QUIET_SECONDS)
    busy.remove(device)


async def _tell_webhook(hub: Hub, leased: str) -> None:
    from .webhook import Webhook, post  # A hub with no webhook starts sooner without an HTTP client.

    if not (webhook := await hub.db.one(Webhook, SQL.webhook, id=leased)):
        return
    failure = None
    if notices := await hub.db.all(Notice, SQL.untold, owner=webhook.owner, device=webhook.device, to=leased):
        if failure := await post(hub, webhook, compose(notices, hub.url)):
            log.warning("notice not posted", owner=webhook.owner, cause=failure)
        else:
            await hub.db.run(SQL.told, notices=[notice.id for notice in notices], to=leased)
    await hub.db.run(SQL.release_webhook, id=leased, failure=failure, quiet=_QUIET_SECONDS)
