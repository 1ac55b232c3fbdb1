"""`gatepost backup`."""

import os
import shutil
import tempfile
from pathlib import Path

import click
from msgspec.structs import replace

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.keeping import Backup, MakeBackup

from ..command import command
from ..invocation import Invocation


@command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(cli: Invocation, file: Path) -> None:
    """Write a running hub's database and keys to a new FILE."""
    if os.path.lexists(file):
        raise Refusal(Code.CONFLICT, f"{file} exists, and a backup overwrites nothing.", "Choose another name.")
    if not file.parent.is_dir():
        raise Refusal(Code.NOT_FOUND, f"There is no folder {file.parent}.", "Create it first.")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as folder:  # Only a whole one has the name.
        made = cli.ask_owner(MakeBackup(), Backup)
        try:
            with open(draft := shutil.move(made.path, folder), "rb") as moved:
                os.fsync(moved.fileno())
            os.rename(draft, file)
        finally:
            Path(made.path).unlink(missing_ok=True)
    cli.answer(
        replace(made, path=str(file.absolute())),
        f"Wrote {file} ({made.size:,} bytes). It holds the hub's keys, so keep it as private as they are.",
    )
