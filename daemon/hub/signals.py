"""Wakes tasks when a row changes, on whichever pod. A trigger announces a topic with `pg_notify('gatepost', TOPIC)`."""

from weakref import WeakValueDictionary

import trio

from .database import Database


class Signals:
    def __init__(self) -> None:
        self._events: WeakValueDictionary[str, trio.Event] = WeakValueDictionary()

    def upcoming(self, topic: str) -> trio.Event:
        """Set at the topic's next change. Take it before reading the state, so that none is missed."""
        return self._events.setdefault(topic, trio.Event())

    def fire(self, topic: str) -> None:
        if (event := self._events.pop(topic, None)) is not None:
            event.set()

    async def serve(self, db: Database) -> None:
        async with db.listen("gatepost") as notices:
            for topic in list(self._events):  # Anything may have changed while nobody listened.
                self.fire(topic)
            async for _, topic in notices:
                self.fire(topic)
