"""Where one channel's state lives, and how its private files are written."""

import os
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

_LONGEST_SOCKET_FOLDER = 72  # A socket's path ends at about 104 bytes, and its name needs the rest.


@dataclass(frozen=True)
class Home:
    root: Path
    channel: str

    @property
    def hub(self) -> Path:
        return self.root / self.channel / "hub"

    @property
    def device(self) -> Path:
        return self.root / self.channel / "device"

    @property
    def enrolment(self) -> Path:
        return self.device / "enrolment.json"

    @property
    def sockets(self) -> Path:
        """Beside the state where a socket's path fits there, else in the short folder."""
        folder = self.root / self.channel / "run"
        if len(os.fsencode(folder)) <= _LONGEST_SOCKET_FOLDER and "," not in str(folder):  # libpq splits there.
            return folder
        return self._short_folder / digest_bytes(os.fsencode(folder))[:16]

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """All that no provider may see."""
        return self.root, self._short_folder

    @property
    def _short_folder(self) -> Path:
        return Path(f"/tmp/gatepost-{os.getuid()}")

    def make_sockets_folder(self) -> Path:
        if self.sockets.is_relative_to(self._short_folder):
            private_folder(self._short_folder)
        return private_folder(self.sockets)


def private_folder(path: Path) -> Path:
    """Makes a folder, and any missing parent, that only this user can enter. An existing parent is left alone."""
    for missing in [folder for folder in (*reversed(path.parents), path) if not folder.exists()]:
        missing.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        remedy = "If it is another user's, run the command as that user, as with `sudo -u USER`."
        raise Refusal(Code.SYSTEM_ERROR, f"{path} must be a folder of this user's own, and not a link.", remedy)
    if found.st_mode & 0o077:
        path.chmod(0o700)
    return path


def write_private(path: Path, data: bytes) -> None:
    """Replaces a file, readable by this user alone. A crash leaves the old content or the new."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
