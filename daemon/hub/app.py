"""Starts a hub: its port, database, actors and admin socket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from gatepost.capabilities.trust import is_loopback, origin_of
from gatepost.daemon.actors.supervisor import Actor, Backoff, open_supervisor, sole_refusal
from gatepost.daemon.admin.server import Progress, serve_admin
from gatepost.daemon.home import Home, private_folder
from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import MAX_MESSAGE_BYTES
from gatepost.protocol.orders import Order

from . import device_actions, inbound, lease, owner, sign_ins  # noqa: F401 - each registers its operations
from .admission import Admission
from .authority import Authorities
from .bridge import Bridge
from .caller import OWNER, Caller
from .cluster import backup, rotation  # noqa: F401 - as above
from .cluster.key_spread import follow_folder
from .cluster.pods import Membership
from .database import Database, migrate, open_database
from .database.embedded import serve_embedded
from .doubt import serve_doubt
from .hub import Hub
from .keys import HubKeys, keys_folder
from .link import SQL as LINK_SQL
from .mcp import McpState
from .notices import serve_notices
from .outcomes import Waiters
from .retention import serve_retention
from .routes import make_router
from .server import bind, serve_http
from .settlement import Settlement
from .sweeper import serve_sweeper
from .tallies import serve_tallies


@asynccontextmanager
async def open_hub(home: Home, settings: Settings) -> AsyncIterator[Hub]:
    """Serves for as long as the block lasts. Leaving it drains the hub."""
    tls = _tls_files(settings)
    if settings.redis and not settings.database:
        raise Refusal(Code.SETTING_INVALID, "Pods cannot share the embedded database.", "Give --database with --redis.")
    with bind(settings.host, settings.port) as port, sole_refusal():
        url = _public_url(settings, port.getsockname()[1])
        keys = HubKeys(keys_folder(home, settings), settings.channel)
        async with trio.open_nursery() as embedded:
            dsn = settings.database or await embedded.start(
                serve_embedded, private_folder(home.hub) / "database", home.make_sockets_folder()
            )
            await migrate(dsn)
            async with open_database(dsn, 16) as db, open_supervisor("hub") as supervisor:
                hub = await assemble(home, settings, url, db, keys, supervisor)
                async with trio.open_nursery() as admin:
                    async with trio.open_nursery() as http:
                        await http.start(
                            partial(
                                serve_http,
                                make_router(hub),
                                port,
                                tls=tls,
                                max_websocket_message=MAX_MESSAGE_BYTES,
                                stopping=hub.stopping,
                                drain_seconds=settings.drain_seconds,
                                max_held_bytes=settings.max_held_bytes,
                            )
                        )
                        await admin.start(serve_admin, home, "hub", partial(_operate, hub))
                        yield hub
                        hub.stopping.set()
                        deadline = trio.current_time() + settings.drain_seconds
                    with trio.move_on_at(deadline):
                        await hub.bridge.drain()
                    admin.cancel_scope.cancel()
            embedded.cancel_scope.cancel()


async def assemble(home: Home, settings: Settings, url: str, db: Database, keys: HubKeys, supervisor: Actor) -> Hub:
    """A hub with its actors running, and no port or socket yet."""
    hub = Hub(home, settings, url, db, keys, supervisor)
    hub.authorities, hub.admission, hub.settlement = Authorities(hub), Admission(hub), Settlement(hub)
    hub.bridge, hub.waiters, hub.mcp = _make_bridge(hub), Waiters(), McpState()
    membership = Membership(hub)
    await membership.join()
    supervisor.start("membership", membership.serve, backoff=Backoff(cap=1))
    if not settings.redis:  # This is the only pod, so any link on record died with the last one.
        await db.run(LINK_SQL.disconnect_all)
    await hub.bridge.start(supervisor)
    supervisor.start("keys", partial(follow_folder, hub), backoff=Backoff(cap=2))
    supervisor.start("admission", hub.admission.serve, hub.admission.mailbox)
    supervisor.start("settlement", hub.settlement.serve, hub.settlement.mailbox)
    supervisor.start("large results", hub.settlement.serve_large, hub.settlement.large_mailbox)
    supervisor.start("signals", partial(hub.signals.serve, db), backoff=Backoff(cap=1))
    supervisor.start("sweeper", partial(serve_sweeper, hub), backoff=Backoff(cap=1))
    supervisor.start("doubt", partial(serve_doubt, hub), backoff=Backoff(cap=1))
    supervisor.start("retention", partial(serve_retention, hub), backoff=Backoff(cap=60))
    supervisor.start("notices", partial(serve_notices, hub), backoff=Backoff(cap=1))
    supervisor.start("tallies", partial(serve_tallies, hub), backoff=Backoff(cap=5))
    return hub


def _make_bridge(hub: Hub) -> Bridge:
    if not hub.settings.redis:
        return Bridge(hub)
    from .cluster.bridge import ClusterBridge  # Its Redis client takes half a second to import.

    return ClusterBridge(hub, hub.settings.redis)


async def _operate(hub: Hub, name: str, order: Order, progress: Progress) -> bytes:
    return await OWNER.run(Caller(hub, name, None, name), order)


def _tls_files(settings: Settings) -> tuple[Path, Path] | None:
    if settings.tls_cert and settings.tls_key:
        return Path(settings.tls_cert), Path(settings.tls_key)
    if settings.tls_cert or settings.tls_key:
        raise Refusal(Code.SETTING_INVALID, "--tls-cert and --tls-key go together.", "Give both.")
    if not is_loopback(settings.host) and not settings.behind_proxy:
        raise Refusal(
            Code.SETTING_INVALID,
            f"Listening on {settings.host} would carry tokens and arguments unencrypted.",
            "Give --tls-cert and --tls-key, or --behind-proxy if a proxy in front provides TLS.",
        )
    return None


def _public_url(settings: Settings, port: int) -> str:
    if settings.public_url:
        return origin_of(settings.public_url)
    host = settings.host.strip("[]")
    if not is_loopback(host) and (settings.behind_proxy or host in ("0.0.0.0", "::")):
        raise Refusal(
            Code.SETTING_INVALID,
            "The hub cannot tell at which address others reach it.",
            "Give --public-url, such as https://hub.example.com.",
        )
    return origin_of(f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}")
