"""`gatepost device`."""

import click

from gatepost.protocol.requests.devices import DeviceView, ListDevices, RevokeDevice

from ..command import group
from ..invocation import Invocation
from ..views import from_now


@group()
def device(cli: Invocation) -> None:
    """List and revoke devices."""


@device.command("list")
def list_devices(cli: Invocation) -> None:
    """List the enrolled devices."""
    devices = cli.ask_owner(ListDevices(), list[DeviceView])
    cli.answer(devices)
    cli.table(
        ("name", "state", "generation", "version", "owner commands"),
        ((d.name, _state(d), d.generation, d.app_version, "yes" if d.owner_commands else "no") for d in devices),
        "No device is enrolled. Add one with `gatepost pair`.",
    )


@device.command()
@click.argument("name")
def revoke(cli: Invocation, name: str) -> None:
    """End a device's link, tokens, sessions and waiting calls."""
    revoked = cli.ask_owner(RevokeDevice(name), DeviceView)
    cli.answer(revoked, f"Revoked {name}, and its tokens with it. To come back, it needs a new pairing code.")


def _state(device: DeviceView) -> str:
    if device.revoked or device.suspended:
        return "revoked" if device.revoked else "suspended"
    return "online" if device.online else f"offline, seen {from_now(device.seen_at) or 'never'}"
