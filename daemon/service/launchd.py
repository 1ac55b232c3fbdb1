"""launchd property lists, and the launchctl commands that manage them."""

import os
import plistlib
import shlex
import time
from pathlib import Path

from gatepost.protocol.errors import Code, Refusal

from .definition import OPEN_FILES, STOP_SECONDS, Service
from .tools import run_tool

SYSTEM_HOME = Path("/Library/Application Support/gatepost")


def render(service: Service) -> str:
    job = {
        "Label": service.name,
        "ProgramArguments": [*service.program, service.role],
        "EnvironmentVariables": service.environment,
        "RunAtLoad": True,
        "KeepAlive": True,
        "ThrottleInterval": 2,
        "ExitTimeOut": STOP_SECONDS,
        "ProcessType": "Interactive",  # Any other kind has its CPU and I/O throttled.
        "SoftResourceLimits": {"NumberOfFiles": OPEN_FILES, "Core": 0},
        "StandardErrorPath": str(_log(service)),
        **({"UserName": service.user} if service.user else {}),
    }
    try:
        return plistlib.dumps(job, sort_keys=False).decode()
    except ValueError:
        raise Refusal(Code.SETTING_INVALID, "A property list cannot name a path with a control character.") from None


def file(service: Service) -> Path:
    folder = Path("/Library/LaunchDaemons") if service.user else Path.home() / "Library/LaunchAgents"
    return folder / f"{service.name}.plist"


def log_command(service: Service) -> str:
    return shlex.join(["tail", "-f", str(_log(service))])


def check(service: Service) -> None:
    run_tool("launchctl", "print", _domain(service), remedy="Log in at this Mac's screen, or use --system.")


def add_account(name: str) -> None:
    raise Refusal(Code.NOT_FOUND, f"There is no user named {name}.", "Name an existing one with --user.")


def start(service: Service) -> None:
    _stop(service)
    run_tool("launchctl", "enable", _target(service))
    run_tool("launchctl", "bootstrap", _domain(service), str(file(service)))


def remove(service: Service) -> None:
    _stop(service)
    file(service).unlink()


def _stop(service: Service) -> None:
    """`bootout` can return while the job still drains, and until that ends it cannot be loaded again."""
    deadline = time.monotonic() + STOP_SECONDS + 5
    if _is_loaded(service):
        run_tool("launchctl", "bootout", _target(service))
    while _is_loaded(service) and time.monotonic() < deadline:
        time.sleep(0.1)


def _is_loaded(service: Service) -> bool:
    try:
        run_tool("launchctl", "print", _target(service))
    except Refusal:
        return False
    return True


def _domain(service: Service) -> str:
    return "system" if service.user else f"gui/{os.getuid()}"


def _target(service: Service) -> str:
    return f"{_domain(service)}/{service.name}"


def _log(service: Service) -> Path:
    return service.home.root / f"{service.name}.log"
