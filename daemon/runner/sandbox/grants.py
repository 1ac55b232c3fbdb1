"""What an owner lets one plugin reach."""

from pathlib import Path

import msgspec


class Grants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Part of a plugin's record. Every path is absolute, and names a file or a folder with all beneath it."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()  # Hardware and host sockets.
    network: bool = True
    sandboxed: bool = True

    def endpoints(self) -> list[Path]:
        """The granted hardware and sockets. A socket counts whichever flag names it."""
        return [*map(Path, self.dev), *filter(Path.is_socket, map(Path, (*self.read, *self.write)))]
