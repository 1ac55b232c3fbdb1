"""The environment variables and own folders that a provider starts with."""

import os
from pathlib import Path

from .grants import Grants

_GENERAL = ("USER", "LOGNAME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_BUNDLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)
_CERTIFICATES = (*_BUNDLES, "SSL_CERT_DIR", "AWS_CA_BUNDLE")
_DESKTOP = ("HOME", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK")


def data_folder(folder: Path) -> Path:
    """Where the plugin whose own folder is `folder` keeps its data. In the sandbox it is also HOME."""
    return folder / "data"


def own_folders(folder: Path) -> tuple[Path, Path, Path]:
    """The data, temporary and package-cache folders. The folder above them stays out of the provider's reach."""
    return data_folder(folder), folder / "tmp", folder / "cache"


def certificate_paths() -> list[Path]:
    named = (path for value in _inherit(*_CERTIFICATES).values() for path in value.split(os.pathsep))
    return [Path(path) for path in named if os.path.isabs(path)]


def base_environment(folder: Path, grants: Grants) -> dict[str, str]:
    data, temporary, cache = own_folders(folder)
    variables = {
        "HOME": str(data),
        "TMPDIR": str(temporary),
        "XDG_CACHE_HOME": str(cache),
        "npm_config_cache": str(cache / "npm"),
        "npm_config_update_notifier": "false",
        "UV_CACHE_DIR": str(cache / "uv"),
        "PIP_CACHE_DIR": str(cache / "pip"),
        "LANG": "C.UTF-8",
        **_inherit(*_GENERAL),
    }
    if grants.network:
        if bundle := os.environ.get("SSL_CERT_FILE"):  # Each runtime looks for a private CA under its own name.
            variables |= dict.fromkeys(_BUNDLES, bundle)
        variables |= _inherit(*_CERTIFICATES, *_PROXIES, *map(str.lower, _PROXIES))
        if any(name.upper() in ("HTTP_PROXY", "HTTPS_PROXY") for name in variables):
            variables["NODE_USE_ENV_PROXY"] = "1"
    if not grants.sandboxed:
        variables |= _inherit(*_DESKTOP)
    return variables


def _inherit(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
