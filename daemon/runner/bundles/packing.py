"""Makes an archive and a runtime manifest of an MCPB folder.

The same files give the same bytes: members are sorted, and keep no time, owner or mode beyond their role. They are
stored uncompressed, since deflate's output differs between builds of zlib.
"""

import re
import shutil
import stat
import tempfile
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from gatepost.protocol.codec import canonical
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

from . import mcpb
from .archive import check_name, check_size
from .evidence import measure
from .manifest import Archive, Limits, Member, RuntimeManifest, invalid
from .release import check_launch

_LEFT_OUT = (".git", ".hg", "__pycache__", ".DS_Store", ".env", ".env.*", ".npmrc", "*.mcpb")
"""Names that vary from one checkout to the next, tend to hold credentials, or come of earlier packing."""


def pack(folder: Path, out: Path) -> tuple[Path, str]:
    """Writes both into `out`, and gives the manifest's path and its digest, which is the one to pin."""
    try:
        return _pack(folder.resolve(), out.resolve())
    except OSError as error:
        raise Refusal(Code.FILE_INVALID, f"{error.filename or folder}: {error.strerror}.") from None
    except Refusal as refusal:  # The usual remedy is for whoever installs a bundle.
        remedy = f"Correct it in {folder}." if refusal.remedy == Code.BUNDLE_INVALID.remedy else refusal.remedy
        raise Refusal(refusal.code, refusal.message, remedy) from None


def _pack(folder: Path, out: Path) -> tuple[Path, str]:
    source = mcpb.read_mcpb((folder / mcpb.FILE).read_bytes())
    program, limits = source.program(), Limits()
    for system in ("linux", "darwin"):
        check_launch(program, system)
    stem = re.sub(r"[^A-Za-z0-9._-]+", "-", f"{program.name}-{program.version}").lstrip(".-") + ".runtime"

    files, size = {}, 0
    for name, path in _files(folder, "", (folder,), {out, out / f"{stem}.zip", out / f"{stem}.json"}):
        files[name], size = path, size + path.stat().st_size
        check_size(len(files), size, limits)

    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as staging:
        zipped, listed = Path(staging, f"{stem}.zip"), Path(staging, f"{stem}.json")
        members = _write_archive(zipped, files, source.executables)
        whole, _ = measure(str(zipped))
        if whole.size > limits.bundle_bytes:
            cause = f"The archive would be past the limit of {limits.bundle_bytes:,} bytes."
            raise Refusal(Code.TOO_LARGE, cause, "Leave some files out.")
        archive = Archive(tuple(source.platforms), zipped.name, whole.sha256, whole.size, members)
        manifest = RuntimeManifest(**msgspec.structs.asdict(program), format="gatepost-runtime/1", archives=(archive,))
        text = msgspec.json.format(canonical(manifest)) + b"\n"
        listed.write_bytes(text)
        zipped.replace(out / zipped.name)
        return listed.replace(out / listed.name), digest_bytes(text)


def _write_archive(target: Path, files: dict[str, Path], executables: set[str]) -> dict[str, Member]:
    members = {}
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in sorted(files.items()):
            found, _ = measure(str(path))
            members[name] = Member(found.sha256, found.size, found.executable or name in executables)
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if members[name].executable else 0o644)) << 16
            with path.open("rb") as source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member)
    return members


def _files(folder: Path, prefix: str, above: tuple[Path, ...], outputs: set[Path]) -> Iterator[tuple[str, Path]]:
    """Each member's name and real path. A link within the bundle stands for what it points at."""
    for child in folder.iterdir():
        name = prefix + child.name
        if child in outputs or _is_left_out(child.name):
            continue
        check_name(name)
        if not child.exists() or not name.isprintable():
            raise invalid(f"{name!r} is a broken link, or has a name that is not plain text.", "Remove it.")
        real = child.resolve()
        if not real.is_relative_to(above[0]) or real in above:
            raise invalid(f"The link {name!r} escapes the bundle's folder, or loops.", "Put a copy in its place.")
        if real.is_dir():
            yield from _files(real, f"{name}/", (*above, real), outputs)
        elif real.is_file():
            yield name, real
        else:
            raise invalid(f"{name!r} is a special file.", "Remove it.")


def _is_left_out(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _LEFT_OUT)
