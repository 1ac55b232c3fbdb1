"""pyenv, asdf and their like choose a version from files that a provider cannot see, so they are asked beforehand.

That runs outside the sandbox, and an imported config can name any folder and any PATH. So a manager is asked only if
it lies where its owner would have installed it, and only with the runner's own PATH.
"""

import os
import shutil
import subprocess
from pathlib import Path

from gatepost.protocol.errors import Code, Refusal

from .places import SYSTEM, real, within

_MANAGERS = ("asdf", "goenv", "mise", "nodenv", "pyenv", "rbenv")
_INSTALLED = ("/usr/local/bin", "/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin")  # A service's PATH is short.


def behind_shim(shim: Path, cwd: Path) -> Path | None:
    """The program that a shim would run in `cwd`, or None if it has no manager that may be asked."""
    root, home = shim.parent.parent, Path.home()
    name = root.name.lstrip(".")
    named = (os.environ.get(f"{name.upper()}_{suffix}") for suffix in ("ROOT", "DATA_DIR"))
    usual = [home / f".{name}", home / ".local/share" / name, *map(Path, filter(None, named))]
    if name not in _MANAGERS or not (real(root) in map(real, usual) or within(real(root), SYSTEM)):
        return None
    path = os.pathsep.join([*os.get_exec_path(), str(home / ".local/bin"), *_INSTALLED])
    if (manager := shutil.which(name, path=f"{root / 'bin'}{os.pathsep}{path}")) is None:
        return None
    try:
        answer = subprocess.run(
            [manager, "which", shim.name],
            cwd=cwd,
            env={**os.environ, "PATH": os.pathsep.join(filter(os.path.isabs, path.split(os.pathsep)))},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        answer = b""
    if not os.path.isfile(chosen := os.fsdecode(answer).strip()):
        raise Refusal(Code.COMMAND_NOT_FOUND, f"{name} has no version of `{shim.name}` selected.")
    return Path(chosen)
