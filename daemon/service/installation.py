"""Takes a machine from a pairing code to a running service, and back."""

import os
import pwd
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import msgspec

from gatepost.daemon.home import private_folder, write_private
from gatepost.protocol.errors import Code, Problem, Refusal

from . import launchd, systemd
from .definition import Manager, Service


def this_manager() -> Manager:
    if sys.platform == "darwin":
        return launchd
    return systemd


def this_program() -> tuple[str, ...]:
    script = Path(sysconfig.get_path("scripts"), "gatepost")
    return (str(script),) if script.exists() else (sys.executable, "-P", "-m", "gatepost.daemon.admin")


def install(manager: Manager, service: Service, code: str | None, device_name: str) -> None:
    """All that can be checked comes before the enrolment, since a pairing code works once."""
    text, file = manager.render(service), manager.file(service)
    _check(manager, service)
    if service.role == "runner" and code is None and not service.home.enrolment.exists():
        raise Refusal(
            Code.NOT_ENROLLED,
            f"No device is enrolled in {service.home.root}.",
            "Run `gatepost pair` on the hub, and pass its code to --enroll.",
        )
    account = _prepare_account(manager, service, service.user) if service.user else None
    if account is None and not service.home.root.exists():
        private_folder(service.home.root)
    _run_gatepost(service, account, "--version")
    file.parent.mkdir(parents=True, exist_ok=True)
    if code is not None:
        _run_gatepost(service, account, "enroll", "--json", f"--name={device_name}", "--", code)
    write_private(file, text.encode())
    file.chmod(0o644)
    manager.start(service)


def uninstall(manager: Manager, service: Service) -> None:
    """Leaves the state, the account and the vault's key, so that installing again loses nothing."""
    if not manager.file(service).exists():
        hint = "Leave out --system for a user's service." if service.user else "Add --system for a system service."
        raise Refusal(Code.NOT_FOUND, f"There is no {manager.file(service)}.", hint)
    _check(manager, service)
    manager.remove(service)


def _check(manager: Manager, service: Service) -> None:
    if service.user and os.geteuid():
        raise Refusal(Code.NOT_PERMITTED, "Only root can change a system service.", "Run the command with sudo.")
    manager.check(service)


def _prepare_account(manager: Manager, service: Service, name: str) -> pwd.struct_passwd:
    """Finds or makes the account and its home. What belongs to another user is never taken over."""
    root = service.home.root
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        manager.add_account(name)
        account = pwd.getpwnam(name)
    if not root.exists():
        root.mkdir(mode=0o700, parents=True)
        os.chown(root, account.pw_uid, account.pw_gid, follow_symlinks=False)
    if root.stat().st_uid != account.pw_uid:
        raise Refusal(
            Code.CONFLICT,
            f"{root} does not belong to {name}.",
            "Name its owner with --user, or set GATEPOST_HOME to another folder.",
        )
    return account


def _run_gatepost(service: Service, account: pwd.struct_passwd | None, *arguments: str) -> None:
    """Runs a command as the service will be run. Only proxy and certificate settings are passed on to another user."""
    environment = dict(os.environ)
    identity: dict[str, Any] = {}
    if account:
        environment = {k: v for k, v in environment.items() if k.upper().endswith("_PROXY") or k.startswith("SSL_CERT")}
        environment |= {"HOME": account.pw_dir, "PATH": os.defpath}
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    try:
        done = subprocess.run(
            [*service.program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=service.home.root,
            env=environment | service.environment,
            **identity,
        )
    except OSError as error:
        raise _cannot_run(service, error.strerror or "") from None
    if done.returncode:
        try:
            problem = msgspec.json.decode(done.stdout, type=Problem)
        except msgspec.DecodeError:
            raise _cannot_run(service, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]) from None
        raise Refusal.of(problem)


def _cannot_run(service: Service, cause: str) -> Refusal:
    return Refusal(
        Code.COMMAND_NOT_FOUND,
        f"The service's user cannot run {service.program[0]}: {cause}",
        "Install Gatepost and its Python where that user can read them, such as in /opt/gatepost.",
    )
