"""`/healthz` says whether a restart would help, and `/readyz` whether this pod can serve a call."""

import math

import trio
from quart import Blueprint, Response, current_app

from gatepost.daemon.clock import wall_ms
from gatepost.protocol.errors import Refusal

from ..database import load_queries
from ..hub import Hub
from . import json_response, this_hub

SQL = load_queries(__file__)

_DATABASE_SECONDS = 2
_FRESH_SECONDS = 0.25

blueprint = Blueprint("health", __name__)
blueprint.record_once(lambda setup: setup.app.extensions.update(readiness=Readiness(setup.app.extensions["hub"])))


class Readiness:
    """Anyone may ask, so those who ask together share one look at the database and the key folder."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._turn = trio.Lock()
        self._looked_at = -math.inf
        self._found: dict[str, bool] = {}

    async def checks(self) -> dict[str, bool]:
        hub = self._hub
        async with self._turn:
            if trio.current_time() - self._looked_at > _FRESH_SECONDS:
                with trio.CancelScope(shield=True):  # A query that a hang-up cancelled would cost its connection.
                    self._found = {"database": await self._database(), "signing_key": self._signing_key()}
                self._looked_at = trio.current_time()
        redis = {} if hub.bridge.redis_up is None else {"redis": hub.bridge.redis_up}
        return self._found | redis | _liveness(hub) | {"not_draining": not hub.stopping.is_set()}

    async def _database(self) -> bool:
        try:
            with trio.fail_after(_DATABASE_SECONDS):
                return await self._hub.db.row(SQL.writable) == (True,)
        except (Refusal, trio.TooSlowError):
            return False

    def _signing_key(self) -> bool:
        """A pod that cannot read the folder would sign on with a key that had been revoked there."""
        keys = self._hub.keys
        try:
            keys.reload()
        except Refusal:
            return False
        return keys.file.keys[-1].public.valid_at(wall_ms())


async def readiness() -> dict[str, bool]:
    shared: Readiness = current_app.extensions["readiness"]
    return await shared.checks()


@blueprint.get("/healthz")
async def healthz() -> Response:
    return _verdict(_liveness(this_hub()))


@blueprint.get("/readyz")
async def readyz() -> Response:
    return _verdict(await readiness())


def _liveness(hub: Hub) -> dict[str, bool]:
    return {"actors": not hub.supervisor.stuck()}


def _verdict(checks: dict[str, bool]) -> Response:
    well = all(checks.values())
    response = json_response({"ok": well, "checks": checks}, 200 if well else 503)
    response.headers["Cache-Control"] = "no-store"
    return response
