"""What a service is, whichever manager runs it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from gatepost.daemon.home import Home

Role = Literal["hub", "runner"]

STOP_SECONDS = 45
"""Room for the drain, and then for the providers or the embedded database to stop."""
OPEN_FILES = 10240
"""The most that macOS gives a process by default."""


@dataclass(frozen=True)
class Service:
    role: Role
    program: tuple[str, ...]
    """The words that run `gatepost`."""
    home: Home
    user: str | None
    """The account of a system service. None is a service of the present user."""

    @property
    def name(self) -> str:
        return f"gatepost-{self.role}" + ("" if self.home.channel == "stable" else f"-{self.home.channel}")

    @property
    def environment(self) -> dict[str, str]:
        return {"GATEPOST_HOME": str(self.home.root), "GATEPOST_CHANNEL": self.home.channel}


class Manager(Protocol):
    """A module that speaks to systemd or launchd."""

    SYSTEM_HOME: Path

    def render(self, service: Service) -> str: ...

    def file(self, service: Service) -> Path: ...

    def log_command(self, service: Service) -> str: ...

    def check(self, service: Service) -> None:
        """Refuses if this manager is not running, or cannot be reached."""

    def add_account(self, name: str) -> None: ...

    def start(self, service: Service) -> None:
        """Starts the service from its file, now and at each boot or login, replacing one that runs."""

    def remove(self, service: Service) -> None:
        """Stops the service and deletes its file."""
