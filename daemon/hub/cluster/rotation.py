"""Listing, rotating and revoking the hub's signing keys, for all of its pods."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

import structlog
import trio

from gatepost.daemon.actors.supervisor import Backoff
from gatepost.daemon.clock import wall_ms
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.keeping import OVERLAP_SECONDS, KeyView, ListKeys, RevokeKey, RotateKey

from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub
from ..keys import KeyFile, StoredKey
from .host import host_only
from .key_spread import TOPIC
from .pods import SQL as PODS_SQL
from .pods import Pod, live_pods

SQL = load_queries(__file__)
log = structlog.get_logger()

_LOOK_SECONDS = 5


@OWNER
async def list_keys(caller: Caller, request: ListKeys) -> list[KeyView]:
    return [_view(key) for key in reversed(host_only(caller).keys.file.keys)]


@OWNER
async def rotate_key(caller: Caller, request: RotateKey) -> KeyView:
    hub = host_only(caller)
    file = await _change(hub, lambda file: file.rotated(wall_ms(), int(request.overlap * 1000)))
    log.info("key rotated", key=file.keys[-1].public.id)
    _require(hub, await _laggards(hub, file.serial))
    return _view(file.keys[-1])


@OWNER
async def revoke_key(caller: Caller, request: RevokeKey) -> KeyView:
    hub = host_only(caller)

    def replaced(file: KeyFile) -> KeyFile:
        current = _find(file, request.id) is file.keys[-1]
        return file.rotated(wall_ms(), int(OVERLAP_SECONDS * 1000)) if current else file

    await _laggards(hub, (await _change(hub, replaced)).serial)  # Each link moves off the key, if it can, in time.
    file = await _change(hub, lambda file: file.revoking(request.id, wall_ms()))
    log.info("key revoked", key=request.id)
    _require(hub, await _laggards(hub, file.serial))
    return _view(_find(file, request.id))


async def _change(hub: Hub, change: Callable[[KeyFile], KeyFile]) -> KeyFile:
    async with hub.db.transaction() as tx:
        await tx.run(PODS_SQL.take_turn)
        hub.keys.reload()
        old = hub.keys.file
        if (file := change(old)).seed != old.seed:
            await tx.run(SQL.end_pairings)
        hub.keys.save(file)
        await tx.run(SQL.announce, topic=TOPIC)
    return file


async def _laggards(hub: Hub, serial: int) -> list[Pod]:
    """Waits for every pod. Within a lease, each of a pod's links has taken the change or been closed."""
    patience, pause = trio.current_time() + hub.settings.lease_seconds + _LOOK_SECONDS, Backoff(0.005, 0.25)
    while True:
        behind = [pod for pod in await live_pods(hub.db) if pod.key_serial < serial]
        if not behind or trio.current_time() > patience:
            return behind
        await pause.sleep()


def _require(hub: Hub, laggards: list[Pod]) -> None:
    if laggards:
        raise Refusal(
            Code.SERVER_SIGNING_UNAVAILABLE,
            f"The change is saved, but the pod on {', '.join(pod.host for pod in laggards)} has not taken it up.",
            f"Give that pod {hub.keys.path} as it is now, or stop it.",
        )


def _find(file: KeyFile, key: str) -> StoredKey:
    for stored in file.keys:
        if stored.public.id == key:
            return stored
    raise Refusal(Code.NOT_FOUND, f"There is no key {key[:64]}.", "See `gatepost key list`.")


def _view(stored: StoredKey) -> KeyView:
    key, made_at = stored.public, _moment(stored.made_at)
    if key.revoked or key.not_after is None:
        return KeyView(key.id, "revoked" if key.revoked else "current", made_at, None)
    state: Literal["retiring", "retired"] = "retiring" if key.valid_at(wall_ms()) else "retired"
    return KeyView(key.id, state, made_at, _moment(key.not_after))


def _moment(ms: int) -> datetime:
    return datetime.fromtimestamp(ms // 1000, UTC)
