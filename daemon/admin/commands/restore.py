"""`gatepost restore`."""

from functools import partial
from pathlib import Path

import click

from ..command import command
from ..invocation import Invocation
from ..views import clock


@command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
@click.option("--in-place", is_flag=True, help="Make safe a database that was put back by other means.")
@click.option("--database", metavar="DSN", help="An empty database to restore into, in place of the embedded one.")
@click.option("--keys", metavar="DIR", help="The hub's key folder.")
def restore(cli: Invocation, file: Path | None, in_place: bool, **flags: str | None) -> None:
    """Restore a backup, with the hub stopped. Open calls become uncertain, and credentials are suspended."""
    if in_place == (file is not None):
        raise click.UsageError("Give either a backup's FILE or --in-place.")
    cli.flags |= flags
    home, settings = cli.home, cli.settings

    import trio

    from gatepost.daemon.actors.supervisor import sole_refusal
    from gatepost.daemon.hub.cluster import restore as restoring
    from gatepost.daemon.hub.cluster.archive import Archive
    from gatepost.daemon.lifecycle import configure_logs, sole_daemon

    configure_logs(settings, "hub")
    with sole_daemon(home, "hub"), sole_refusal():
        if file:
            archive = Archive(file)
            cli.confirm(f"Go back to the backup of {clock(archive.manifest.made_at)}?")
            done = trio.run(partial(restoring.restore, home, settings, archive))
        else:
            cli.confirm("Make every open call uncertain, and suspend every device, token and approver?")
            done = trio.run(restoring.restore_in_place, home, settings)
    cli.answer(
        done,
        f"Restored. Uncertain writes: {done.uncertain}.",
        f"Suspended devices: {done.devices}, tokens: {done.tokens}, approvers: {done.approvers}.",
        "Console sign-ins, OAuth grants, allowances and notice webhooks have ended, and must be made again.",
        *(f"What was here before is now {path}." for path in done.set_aside),
        "Start the hub, then see `gatepost confirm list` and `gatepost calls --state uncertain`.",
    )
