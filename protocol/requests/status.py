"""How a daemon is doing."""

from ..codec import Message
from ..errors import Problem
from ..orders import Request

CONNECTED = "connected"


class Status(Request, frozen=True):
    """A hub answers with a `HubStatus`, and a runner with a `RunnerStatus`."""


class ActorView(Message, frozen=True):
    name: str
    restarts: int
    mailbox: int | None
    children: "tuple[ActorView, ...]"


class HubStatus(Message, frozen=True):
    pid: int
    url: str
    actors: ActorView


class PluginStatus(Message, frozen=True):
    name: str
    state: str
    pid: int | None
    problem: Problem | None


class RunnerStatus(Message, frozen=True):
    pid: int
    device: str
    generation: int
    hub: str | None
    """None while the trust file cannot be used."""
    link: str
    """`connected`, or the code of what is in the way."""
    blockers: tuple[Problem, ...]
    sandbox: str
    vault: str
    plugins: tuple[PluginStatus, ...]
    actors: ActorView
