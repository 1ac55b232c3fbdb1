"""`gatepost bundle`."""

import shlex
from pathlib import Path

import click

from ..command import group
from ..invocation import Invocation


@group()
def bundle(cli: Invocation) -> None:
    """Make verified releases of MCP servers."""


@bundle.command("pack")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", type=click.Path(path_type=Path), required=True, help="Where to write them.")
def pack_folder(cli: Invocation, folder: Path, out: Path) -> None:
    """Turn an MCPB folder into an archive and a runtime manifest. It needs no running daemon."""
    from gatepost.daemon.runner.bundles import pack  # Slow to import, and `--help` loads every command.

    manifest, digest = pack(folder, out)
    cli.answer(
        {"manifest": str(manifest), "sha256": digest},
        "Packed. Publish the manifest and its archive side by side, and install with:",
        f"gatepost plugin add NAME --bundle {shlex.quote(str(manifest))} --sha256 {digest}",
    )
