"""The parts of this machine that the sandbox treats specially, and how a path leads to its file."""

import os
import site
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import gatepost

_MOST_LINKS = 40  # Where the kernel gives up too.


def _paths(text: str) -> tuple[Path, ...]:
    return tuple(map(Path, text.split()))


if sys.platform == "darwin":
    SYSTEM = _paths(
        "/usr /bin /sbin /etc /opt /nix/store /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes "
        "/Library/Apple /Library/Developer /Library/Frameworks /Library/Java /Applications/Xcode.app "
        "/var/db/timezone /var/db/dyld /var/select /var/run/resolv.conf"
    )
else:
    SYSTEM = _paths(
        "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /snap /home/linuxbrew/.linuxbrew "
        "/etc/resolv.conf /etc/localtime /etc/ssl/certs "  # Often links that lead out of /etc.
        "/sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm/transparent_hugepage"
    )

# A provider of a runner that is root would own these.
SYSTEM_SECRETS = _paths(
    "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/letsencrypt /etc/wireguard "
    "/etc/ssh/ssh_host_rsa_key /etc/ssh/ssh_host_ecdsa_key /etc/ssh/ssh_host_ed25519_key "
    "/etc/NetworkManager/system-connections"
)


def within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def links_to(path: Path) -> dict[Path, str]:
    """Each symbolic link that is followed on the way to an absolute path: where it really is, and its text."""
    links: dict[Path, str] = {}
    here, ahead, followed = Path("/"), list(path.parts), 0
    while ahead and followed < _MOST_LINKS:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if os.path.islink(step):
            links[step] = os.readlink(step)
            ahead[:0] = Path(links[step]).parts
            followed += 1
        else:
            here = step
    return links


def is_broad(folder: Path) -> bool:
    """Whether a folder holds so much else that only its owner's explicit word may expose it."""
    home = real(Path.home())
    shared = (home, home / ".local", home / ".config", Path("/tmp"), Path("/var/tmp"), Path(tempfile.gettempdir()))
    return any(real(other).is_relative_to(real(folder)) for other in shared)


def gatepost_code() -> list[Path]:
    """The interpreter and all that it needs to import Gatepost. An editable install links to its three packages."""
    package = Path(gatepost.__file__).parent
    found = [Path(sys.executable), package.parent, *filter(Path.is_symlink, package.iterdir())]
    for prefix in map(Path, (sys.prefix, sys.base_prefix)):
        found += [prefix / "bin", prefix / "lib", prefix / "pyvenv.cfg"] if is_broad(prefix) else [prefix]
    if site.ENABLE_USER_SITE:
        found.append(Path(site.getusersitepackages()))
    return [package if is_broad(path) else path for path in found if path.exists()]


def startup_folders() -> list[Path]:
    """Where service units and the programs that they run are kept, whether or not the folders exist yet."""
    home = Path.home()
    found = [home / ".local/bin", *_paths("/usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/local/bin /usr/local/lib")]
    if sys.platform == "darwin":
        found += [home / "Library/LaunchAgents", *_paths("/Library/LaunchAgents /Library/LaunchDaemons")]
    else:
        config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
        found += [config / "systemd", config / "environment.d", home / ".local/share/systemd"]
        found += _paths(f"/etc/systemd /run/systemd /run/user/{os.getuid()}/systemd")
    return found


def key_stores() -> list[Path]:
    """Where a service's settings and the vault's key may be, outside the state."""
    found = [*_paths("/etc/gatepost /etc/credstore /etc/credstore.encrypted /run/credentials /var/lib/systemd")]
    found += [Path.home() / name for name in (".local/share/keyrings", ".local/share/kwalletd", "Library/Keychains")]
    if credentials := os.environ.get("CREDENTIALS_DIRECTORY"):
        found.append(Path(credentials))
    return [path for path in found if os.path.exists(path)]
