"""`gatepost service`: the hub or the runner under systemd or launchd."""

import os
import re
import shlex
import socket

import click

from gatepost.daemon.home import Home
from gatepost.daemon.service import installation
from gatepost.daemon.service.definition import Role, Service

from ..command import NAME, group
from ..invocation import Invocation

_role = click.argument("role", type=click.Choice(["hub", "runner"]))
_system = click.option("--system", is_flag=True, help="A service of the machine, started at boot. Needs root.")
_user = click.option("--user", metavar="U", help="The account of a system service.  [default: gatepost]")


@group()
def service(cli: Invocation) -> None:
    """Run the hub or the runner under systemd or launchd."""


@service.command("install")
@_role
@_system
@_user
@click.option("--enroll", "code", metavar="CODE", help="First enrol this machine, as the service's user.")
@click.option("--name", type=NAME, help="The device's name, with --enroll.  [default: the host's name]")
@click.option("--print", "only_print", is_flag=True, help="Print the service's file and change nothing.")
def install(
    cli: Invocation, role: Role, system: bool, user: str | None, code: str | None, name: str | None, only_print: bool
) -> None:
    """Install a service and start it. Run it again after an upgrade."""
    if code is not None and role != "runner":
        raise click.UsageError("--enroll is for a runner.")
    if name and code is None:
        raise click.UsageError("--name goes with --enroll.")
    manager, chosen = installation.this_manager(), _describe(cli, role, system, user)
    file = manager.file(chosen)
    if only_print:
        text = manager.render(chosen)
        cli.answer({"file": str(file), "content": text}, *text.expandtabs(4).splitlines())
        return
    installation.install(manager, chosen, code, name or _host_name())
    root = chosen.home.root
    cli.answer({"service": chosen.name, "file": str(file), "home": str(root)}, f"Started {chosen.name}.")
    status = f"sudo GATEPOST_HOME={shlex.quote(str(root))} {shlex.join(chosen.program)}" if system else "gatepost"
    cli.fields(
        ("File", file),
        ("Settings", root / "gatepost.toml"),
        ("Log", manager.log_command(chosen)),
        ("Status", f"{status} status"),
    )
    if not system and file.suffix == ".service":
        cli.say("To keep it running while you are logged out, run `loginctl enable-linger`.")
    variables = {f"GATEPOST_{setting.upper()}" for setting in cli.settings.__struct_fields__}
    if left := sorted(variables & os.environ.keys() - chosen.environment.keys()):
        cli.note(f"The service does not see {', '.join(left)}. Put settings in {root / 'gatepost.toml'}.")


@service.command("uninstall")
@_role
@_system
@_user
def uninstall(cli: Invocation, role: Role, system: bool, user: str | None) -> None:
    """Stop a service and remove it. Its state is kept."""
    chosen = _describe(cli, role, system, user)
    installation.uninstall(installation.this_manager(), chosen)
    cli.answer({"service": chosen.name}, f"Removed {chosen.name}. Its state is kept.")


def _describe(cli: Invocation, role: Role, system: bool, user: str | None) -> Service:
    if user is not None and not system:
        raise click.UsageError("--user goes with --system.")
    if user is not None and not re.fullmatch(r"[A-Za-z_][\w.@-]*", user, re.ASCII):
        raise click.UsageError(f"{user!r} is not a user's name.")
    root = cli.home.root
    if system and not os.environ.get("GATEPOST_HOME"):
        root = installation.this_manager().SYSTEM_HOME
    account = (user or "gatepost") if system else None
    return Service(role, installation.this_program(), Home(root, cli.home.channel), account)


def _host_name() -> str:
    return re.sub(r"[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower())[:32].strip("-")
