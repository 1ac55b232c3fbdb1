"""Settings: from flags, then `GATEPOST_*`, then `gatepost.toml` in the home folder."""

import difflib
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from gatepost.protocol.errors import Code, Refusal

from .home import Home

MIB = 1024 * 1024
Seconds = Annotated[float, Meta(gt=0, le=86_400 * 366)]
Limit = Annotated[int, Meta(ge=1)]
Bytes = Annotated[int, Meta(ge=1024, le=128 * MIB)]

SYSTEM_HOME = Path("/Library/Application Support/gatepost" if sys.platform == "darwin" else "/var/lib/gatepost")
"""A system service's home. Its administrator's commands use it, unless they have a home of their own."""

_PREFIX = "GATEPOST_"
_NOT_SETTINGS = {"home", "url", "token", "bootstrap_fd"}
_PATHS = ("tls_cert", "tls_key", "keys")


class Settings(msgspec.Struct, frozen=True):
    channel: Literal["dev", "beta", "rc", "stable"] = "stable"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    drain_seconds: Seconds = 10

    # The hub
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8471
    public_url: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    behind_proxy: bool = False
    database: str | None = None
    redis: str | None = None
    keys: str | None = None
    lease_seconds: Annotated[float, Meta(ge=1, le=300)] = 30
    approval_wait: Annotated[float, Meta(ge=0, le=3600)] = 25
    approval_lapse: Seconds = 900
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] = 30
    work_tries: Limit = 5
    metrics_token: str | None = None

    # The device
    sandbox: Literal["auto", "bubblewrap", "landlock"] = "auto"
    handshake_seconds: Seconds = 60
    desktop_notices: bool = True

    # Limits
    max_argument_bytes: Bytes = 16 * MIB
    max_result_bytes: Bytes = 32 * MIB
    max_webhook_bytes: Bytes = 25 * MIB
    max_held_bytes: Annotated[int, Meta(ge=MIB)] = 128 * MIB
    max_journal_bytes: Annotated[int, Meta(ge=MIB)] = 1024 * MIB
    max_json_depth: Annotated[int, Meta(ge=8, le=256)] = 128
    call_deadline: Seconds = 300
    max_in_flight: Limit = 256
    max_waiting_approvals: Limit = 100
    max_webhooks_a_minute: Limit = 3000

    @property
    def max_frame_bytes(self) -> int:
        """Room on the link for the largest body, even in base 64."""
        return 2 * max(self.max_argument_bytes, self.max_result_bytes, self.max_webhook_bytes) + MIB


def load_settings(environ: Mapping[str, str], flags: Mapping[str, Any]) -> tuple[Home, Settings]:
    """A flag whose value is None was not given."""
    root = _home_root(environ)
    file = root / "gatepost.toml"
    values = {name: _checked(name, value, f"{name} in {file}", root) for name, value in _read_file(file).items()}
    for variable, text in environ.items():
        name = variable.removeprefix(_PREFIX).lower()
        if variable.startswith(_PREFIX) and name not in _NOT_SETTINGS and text:
            values[name] = _checked(name, text, variable)
    for name, value in flags.items():
        if value is not None:
            values[name] = _checked(name, value, "--" + name.replace("_", "-"))
    settings = Settings(**values)
    return Home(root, settings.channel), settings


def _home_root(environ: Mapping[str, str]) -> Path:
    if chosen := environ.get("GATEPOST_HOME"):
        return Path(os.path.expanduser(chosen)).resolve()
    import platformdirs  # Most of a quick command's time is imports.

    own = platformdirs.user_state_path("gatepost").resolve()
    manages_service = SYSTEM_HOME.exists() and os.geteuid() in (0, SYSTEM_HOME.stat().st_uid)
    return SYSTEM_HOME if manages_service and not own.exists() else own


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Refusal(Code.SETTING_INVALID, f"{file} cannot be read: {error}") from None


def _checked(name: str, value: Any, source: str, folder: Path = Path()) -> Any:
    """A relative path is taken from `folder`."""
    if name not in Settings.__struct_fields__:
        near = difflib.get_close_matches(name, Settings.__struct_fields__, 1)
        remedy = f"Did you mean {near[0]}?" if near else "Remove it, or look up its name in the manual."
        if isinstance(value, dict):
            remedy = "The file has no sections. Put each setting at its top."
        raise Refusal(Code.SETTING_INVALID, f"{source} is not a setting.", remedy)
    try:
        value = getattr(msgspec.convert({name: value}, Settings, strict=False), name)
    except msgspec.ValidationError as error:
        cause = f"{source} has a bad value: {str(error).split(' - at')[0]}."
        raise Refusal(Code.SETTING_INVALID, cause, _how_to_write(name)) from None
    return os.path.abspath(folder / os.path.expanduser(value)) if name in _PATHS and value else value


def _how_to_write(name: str) -> str:
    default = getattr(Settings(), name)
    if isinstance(default, str) and (choices := get_args(Settings.__annotations__[name])):
        return f"Choose from {', '.join(choices)}."
    if isinstance(default, bool):
        return "Write true or false."
    return f"Write a plain number. The default is {default}." if isinstance(default, int) else "Write it in quotes."
