"""What all of a pod's requests draw on: turns of the event loop, memory, and the database's connections."""

from .budget import Budget, Unread
from .database import join_crowd
from .turnstile import Turnstile


class Commons:
    """The server puts this in every scope, under `commons`."""

    def __init__(self, max_held_bytes: int) -> None:
        self.turnstile = Turnstile()
        self.agents = Budget(max_held_bytes)
        self.strangers = Budget(max_held_bytes)
        """For bodies that are read before their sender is known, so that anyone could use it up."""
        self.unread = Unread(2 * max_held_bytes)

    async def enter(self) -> None:
        """Each request's task begins with this."""
        join_crowd()
        await self.turnstile.enter()
