"""What each way of enforcing a view provides."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .view import View


@dataclass(frozen=True)
class Confinement:
    """How one launch is confined. The default confines nothing."""

    around_warden: tuple[str, ...] = ()  # A command that the warden runs under.
    around_provider: tuple[str, ...] = ()
    ruleset: bytes = b""  # Landlock's `landlock_ruleset_attr`.
    rules: tuple[tuple[bytes, int], ...] = ()  # Landlock's rights beneath each path.
    seccomp: bytes = b""


class Mechanism(Protocol):
    def describe(self) -> str:
        """Its name, and where it falls short on this machine."""

    def check(self, view: View) -> None:
        """Refuses a view that it cannot enforce."""

    def confine(self, view: View, cwd: Path) -> Confinement: ...
