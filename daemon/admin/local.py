"""The runner that `up` starts, which is enrolled with the hub of its own home."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

import trio

from gatepost.daemon.home import Home
from gatepost.daemon.runner.app import open_runner
from gatepost.daemon.runner.enrolment import enrol, load_enrolment, move_hub
from gatepost.daemon.runner.runner import Runner
from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Request, read
from gatepost.protocol.requests.devices import DeviceView, ListDevices, Pair, PairingCode
from gatepost.protocol.requests.status import HubStatus, Status

from . import client

T = TypeVar("T")


@asynccontextmanager
async def open_local_runner(owner: str, home: Home, settings: Settings) -> AsyncIterator[Runner]:
    """Enrols as `local` the first time. Later it follows the hub to whichever port that has."""
    try:
        enrolment = load_enrolment(home)
    except Refusal as refusal:
        if refusal.code is not Code.NOT_ENROLLED:
            raise
        await enrol(home, (await _ask_hub(home, owner, Pair(), PairingCode)).code, "local")
    else:
        devices = await _ask_hub(home, enrolment.owner, ListDevices(), list[DeviceView])
        if all(device.id != enrolment.device for device in devices):
            raise Refusal(
                Code.CONFLICT,
                f"{home.root} holds the device {enrolment.name}, which is enrolled with another hub.",
                "Start it with `gatepost runner`, or give `gatepost up` another GATEPOST_HOME.",
            )
        move_hub(home, (await _ask_hub(home, owner, Status(), HubStatus)).url)
    async with open_runner(home, settings) as runner:
        yield runner


async def _ask_hub(home: Home, owner: str, request: Request, kind: type[T]) -> T:
    """Waits for the hub, which is starting too."""
    while True:
        try:
            answer = await trio.to_thread.run_sync(client.ask, home, "hub", request, owner, abandon_on_cancel=True)
        except client.Absent:
            await trio.sleep(0.01)
        else:
            return read(kind, answer)
