"""`gatepost key`."""

import click

from gatepost.protocol.requests.keeping import KeyView, ListKeys, RevokeKey, RotateKey

from ..command import DURATION, group
from ..invocation import Invocation
from ..views import clock


@group()
def key(cli: Invocation) -> None:
    """List, rotate and revoke the hub's signing keys."""


@key.command("list")
def list_keys(cli: Invocation) -> None:
    """List the keys, newest first."""
    keys = cli.ask_owner(ListKeys(), list[KeyView])
    cli.answer(keys)
    cli.table(
        ("id", "state", "made", "valid until"), ((k.id, k.state, clock(k.made_at), clock(k.valid_until)) for k in keys)
    )


@key.command()
@click.option("--overlap", type=DURATION, default="1h", show_default=True, help="How long the old key stays valid.")
def rotate(cli: Invocation, overlap: float) -> None:
    """Sign with a new key from now on. No call fails, and absent devices catch up when they return."""
    if not 60 <= overlap <= 30 * 86_400:
        raise click.BadParameter("It must be from 1m to 30d.", param_hint="--overlap")
    new = cli.ask_owner(RotateKey(float(overlap)), KeyView)
    cli.answer(new, f"The hub now signs with {new.id}.", "Make a new backup: earlier ones do not hold this key.")


@key.command()
@click.argument("key_id", metavar="ID")
def revoke(cli: Invocation, key_id: str) -> None:
    """End all trust in a key at once. The current key is replaced first."""
    revoked = cli.ask_owner(RevokeKey(key_id), KeyView)
    cli.answer(
        revoked,
        f"Revoked {revoked.id}. A device that is offline trusts it until it next reaches the hub.",
        "Make a new backup: earlier ones do not know of this.",
    )
