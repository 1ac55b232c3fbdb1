"""A long poll's sleep, which must not hold up a hub that is stopping."""

import trio

from ..hub import Hub


async def until_stopping(hub: Hub, *events: trio.Event) -> None:
    """Returns when any of the events is set, or the hub begins to stop."""

    async def watch(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for event in (*events, hub.stopping):
            nursery.start_soon(watch, event)
