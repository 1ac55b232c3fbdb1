"""A bundle's ZIP, really unpacked. Nothing may appear outside its folder, or be anything but a file or folder."""

import io
import tempfile
import zipfile
from pathlib import Path

import trio

from gatepost.daemon.runner.bundles.archive import open_archive
from gatepost.daemon.runner.bundles.manifest import Limits

_LIMITS = Limits(expanded_bytes=1 << 20, members=50)


def _zipped(method):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name in "manifest.json", "a/", "a/b/run", "a/c":
            archive.writestr(zipfile.ZipInfo(name), "" if name.endswith("/") else "{}" * 20, method)
    return data.getvalue()


SEEDS = [_zipped(zipfile.ZIP_STORED), _zipped(zipfile.ZIP_DEFLATED)]


def check(data):
    with tempfile.TemporaryDirectory() as scratch:
        source, folder = Path(scratch, "archive"), Path(scratch, "deep/er/files")
        source.write_bytes(data)
        folder.mkdir(parents=True)

        def unpack():
            with open_archive(source, _LIMITS) as contents:
                contents.read_manifest("manifest.json")
                contents.unpack(folder, ())

        try:
            trio.run(trio.to_thread.run_sync, unpack)
        finally:
            made = [path for path in Path(scratch).rglob("*") if path != source and path not in folder.parents]
            assert all(path.is_relative_to(folder) and not path.is_symlink() for path in made)
            assert sum(path.stat().st_size for path in made if path.is_file()) <= _LIMITS.expanded_bytes
