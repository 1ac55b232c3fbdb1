"""systemd units, and the systemctl commands that manage them."""

import os
import re
import secrets
from pathlib import Path

from gatepost.daemon.home import private_folder, write_private
from gatepost.protocol.errors import Code, Refusal

from .definition import OPEN_FILES, STOP_SECONDS, Service
from .tools import run_tool

SYSTEM_HOME = Path("/var/lib/gatepost")
VAULT_KEY = Path("/etc/credstore/gatepost-vault-key")

_UNIT = """\
[Unit]
Description=Gatepost {role}
{network}StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/sh -c 'kill -HUP $$MAINPID'
Environment={environment}
Restart=always
RestartSec=2
WatchdogSec=60
TimeoutStartSec=300
TimeoutStopSec={stop}
# The daemon drains, then stops its own children, and restarts one that is killed.
KillMode=mixed
OOMPolicy=continue
LimitNOFILE={files}
# A core dump would hold keys and secrets.
LimitCORE=0
NoNewPrivileges=yes
LockPersonality=yes
RestrictRealtime=yes
{own}
[Install]
WantedBy={target}
"""
_FILTERS = {
    "hub": """\
UMask=0077
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
""",
    "runner": """\
# The sandbox needs namespaces, mounts, Landlock and seccomp, so calls are denied by name.
SystemCallFilter=~@clock @cpu-emulation @module @obsolete @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
""",
}
# These need a mount namespace, which a user's manager cannot always make.
_MOUNTS = {
    "hub": """\
ProtectSystem=strict
ProtectHome=read-only
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
""",
    "runner": """\
# Granted folders and devices must stay usable. And bubblewrap cannot mount /proc if any part of it is covered,
# which rules out ProtectKernelTunables, ProtectKernelLogs and ProtectHostname.
ProtectSystem=full
ProtectControlGroups=yes
ProtectKernelModules=yes
""",
}


def render(service: Service) -> str:
    return _UNIT.format(
        role=service.role,
        network="Wants=network-online.target\nAfter=network-online.target\n" if service.user else "",
        command=" ".join(map(_word, (*service.program, service.role))),
        environment=" ".join(_word(f"{name}={value}") for name, value in service.environment.items()),
        stop=STOP_SECONDS,
        files=OPEN_FILES,
        own=_FILTERS[service.role] + (_system_lines(service, service.user) if service.user else ""),
        target="multi-user.target" if service.user else "default.target",
    )


def _system_lines(service: Service, user: str) -> str:
    home, lines = service.home, [f"User={user}"]
    if home.root == SYSTEM_HOME:
        lines += [f"StateDirectory={SYSTEM_HOME.name}", "StateDirectoryMode=0700"]
    else:
        lines.append(f"ReadWritePaths={_word(str(home.root))}")
    needed = home.root, *map(Path, service.program)
    temporary = any(path.is_relative_to(folder) for path in needed for folder in ("/tmp", "/var/tmp"))
    if service.role == "runner":
        lines.append(f"LoadCredential={VAULT_KEY.name}:{VAULT_KEY}")
    elif home.sockets.is_relative_to(home.root) and not temporary:
        lines.append("PrivateTmp=yes")
    else:
        lines.append("ReadWritePaths=/tmp")  # A private one would hide its sockets, state or program.
    if user != "root":  # Root needs these to give the database or a provider another identity.
        lines += ["CapabilityBoundingSet=", *(["RestrictNamespaces=yes"] if service.role == "hub" else [])]
    return "".join(f"{line}\n" for line in lines) + _MOUNTS[service.role]


def _word(text: str) -> str:
    """systemd refuses these characters in a program's path, and reads them differently in each directive."""
    if re.search(r"""["'\\$\x00-\x1f\x7f]""", text):
        raise Refusal(
            Code.SETTING_INVALID,
            f"A unit cannot name {text!r}.",
            "Use a path with no quote, backslash, dollar sign or control character.",
        )
    return (f'"{text}"' if " " in text else text).replace("%", "%%")


def file(service: Service) -> Path:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return (Path("/etc/systemd/system") if service.user else config / "systemd/user") / f"{service.name}.service"


def log_command(service: Service) -> str:
    return f"journalctl {'' if service.user else '--user '}-u {service.name}"


def check(service: Service) -> None:
    other = "" if service.user else "Use --system, or log in as this user directly. "
    _systemctl(service, "show", "--property=Version", remedy=f"{other}With no systemd, run the daemon by other means.")


def add_account(name: str) -> None:
    options = ["--system", "--user-group", "--no-create-home", "--shell=/usr/sbin/nologin"]
    run_tool("useradd", *options, f"--home-dir={SYSTEM_HOME}", "--", name, remedy=f"Create the user {name} yourself.")


def start(service: Service) -> None:
    if service.user and service.role == "runner" and not VAULT_KEY.exists():
        private_folder(VAULT_KEY.parent)
        write_private(VAULT_KEY, secrets.token_hex(32).encode())
    _systemctl(service, "daemon-reload")
    _systemctl(service, "enable", service.name)
    _systemctl(service, "restart", service.name, remedy=f"systemd keeps trying. See `{log_command(service)}`.")


def remove(service: Service) -> None:
    _systemctl(service, "disable", "--now", service.name)
    file(service).unlink()
    _systemctl(service, "daemon-reload")


def _systemctl(service: Service, *arguments: str, remedy: str = "") -> None:
    run_tool("systemctl", "--system" if service.user else "--user", *arguments, remedy=remedy)
