"""Making a backup while the hub serves, and confirming what a restore has suspended."""

import os
import tempfile
from pathlib import Path

import trio

from gatepost.daemon.home import private_folder
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.keeping import Backup, Confirm, ListSuspended, MakeBackup, Suspended

from ..caller import OWNER, Caller
from ..database import load_queries
from ..hub import Hub
from .host import host_only

SQL = load_queries(__file__)


@OWNER
async def make_backup(caller: Caller, request: MakeBackup) -> Backup:
    """A service may write nowhere but its own folder, so the command moves the file from there."""
    hub = host_only(caller)
    hub.keys.reload()
    try:
        return await trio.to_thread.run_sync(_write, hub)
    except OSError as error:
        raise Refusal(Code.SYSTEM_ERROR, f"The backup cannot be written in {hub.home.hub}: {error.strerror}.") from None


def _write(hub: Hub) -> Backup:
    from .archive import write_archive  # Most hubs never need it.

    descriptor, name = tempfile.mkstemp(dir=private_folder(hub.home.hub), prefix="backup-", suffix=".zip")
    try:
        with open(descriptor, "wb") as file:
            manifest = write_archive(file, hub.db.dsn, hub.keys)
        trio.from_thread.check_cancelled()
    except BaseException:
        os.unlink(name)
        raise
    return Backup(name, manifest.made_at, Path(name).stat().st_size)


@OWNER
async def list_suspended(caller: Caller, request: ListSuspended) -> list[Suspended]:
    return await host_only(caller).db.all(Suspended, SQL.suspended, owner=None, kind=None, name=None)


@OWNER
async def confirm(caller: Caller, request: Confirm) -> list[Suspended]:
    hub, chosen = host_only(caller), {"owner": caller.owner, "kind": request.kind, "name": request.name}
    found = await hub.db.all(Suspended, SQL.suspended, **chosen)
    if request.name is not None and not found:
        cause = f"{caller.owner} has no suspended {request.kind} named {request.name[:64]}."
        raise Refusal(Code.NOT_FOUND, cause, "See `gatepost confirm list`.")
    await hub.db.run(SQL.confirm, **chosen)
    return found
