"""Starts a runner: its journal, actors and admin socket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial

import trio

from gatepost.daemon.actors.supervisor import open_supervisor, sole_refusal
from gatepost.daemon.admin.server import Progress, serve_admin
from gatepost.daemon.home import Home
from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order

from . import actions, notices, status, webhooks  # noqa: F401 - each registers its operations
from .enrolment import load_enrolment
from .journal import SqliteStore
from .plugins import PLUGIN_OPERATIONS, PluginContext
from .runner import ADMIN, Runner


@asynccontextmanager
async def open_runner(home: Home, settings: Settings) -> AsyncIterator[Runner]:
    """Serves for as long as the block lasts. Leaving it drains the runner and stops its providers."""
    load_enrolment(home)
    with closing(SqliteStore(home.device / "journal")) as store, sole_refusal():
        async with open_supervisor("runner") as supervisor, trio.open_nursery() as admin:
            runner = Runner(home, settings, supervisor, store)
            runner.start()
            await admin.start(serve_admin, home, "runner", partial(_operate, runner))
            yield runner
            await _drain(runner)
            admin.cancel_scope.cancel()


async def _operate(runner: Runner, owner: str, order: Order, progress: Progress) -> bytes:
    if order.operation in PLUGIN_OPERATIONS:
        return await PLUGIN_OPERATIONS.run(PluginContext(runner.plugins, progress), order)
    if order.operation in ADMIN:
        return await ADMIN.run(runner, order)
    return await runner.as_owner(order)


async def _drain(runner: Runner) -> None:
    calls = runner.calls
    calls.draining = True
    with trio.move_on_after(runner.settings.drain_seconds):
        while calls.running or (len(calls.reports) and runner.lease.link):
            await trio.sleep(0.01)
    await runner.plugins.stop()
    if link := runner.lease.link:
        link.fence.lease_until = 0
        with trio.move_on_after(1):
            while calls.running or len(calls.reports):
                await trio.sleep(0.01)
        closed = runner.lease.changed.upcoming
        link.wire.close(Refusal(Code.DEVICE_OFFLINE, "The runner is stopping."))
        with trio.move_on_after(2):
            await closed.wait()
