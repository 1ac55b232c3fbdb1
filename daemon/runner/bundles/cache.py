"""A channel's private cache of releases.

`DIGEST/files` holds a release and `DIGEST/members.json` lists it. Both are built in a staging folder and appear by one
rename, so a failure, a cancellation or a crash never leaves half a release. Nothing here is trusted later: the list
must match the digest in the plugin's record, and the files must match the list.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import trio

from gatepost.daemon.home import private_folder
from gatepost.protocol.codec import canonical
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

from . import mcpb
from .archive import check_manifest_size, open_archive
from .builtins import PACKAGE, examine_builtin
from .download import OnProgress, fetch, locate
from .evidence import Evidence, examine
from .manifest import Limits, Member, Program, RuntimeManifest, best_platform, invalid, read_manifest
from .release import Release

_FILES, _MEMBERS = "files", "members.json"


class ReleaseCache:
    def __init__(self, folder: Path, limits: Limits | None = None) -> None:
        self._folder = folder
        self._limits = limits or Limits()

    def folder_of(self, release: Release) -> Path:
        """The folder that the provider must be able to read, and must not be able to write."""
        return PACKAGE if release.builtin else self._folder / release.digest / _FILES

    async def install(self, source: str | Path, sha256: str, on_progress: OnProgress | None = None) -> Release:
        """Installs a runtime manifest or a .mcpb, from a path or URL, if that file has this digest.

        Installing again repairs a damaged copy, and leaves a good one alone.
        """
        digest = sha256.strip().lower().removeprefix("sha256:")
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise Refusal(Code.SETTING_INVALID, "--sha256 takes the file's digest, as 64 hexadecimal digits.")
        try:
            with self._staging() as staging:
                draft = staging / "release"
                (draft / _FILES).mkdir(parents=True)
                program, members = await self._unpack(str(source), digest, staging, draft / _FILES, on_progress)
                listing = canonical(members)
                release = Release.of(program, digest, digest_bytes(listing))
                (draft / _MEMBERS).write_bytes(listing)
                await trio.to_thread.run_sync(self._publish, release, draft)
                return release
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"The bundle cannot be put in {self._folder}: {error.strerror}.") from None

    async def verify(self, release: Release) -> Evidence:
        """Hashes every file, or raises `bundle_invalid`. For use before each launch."""
        return await trio.to_thread.run_sync(self._examine, release, abandon_on_cancel=True)

    def prune(self, keep: Iterable[Release | str]) -> None:
        """Removes all but these releases (or digests), and what a crash left. Record a new release before this."""
        wanted = {item if isinstance(item, str) else item.digest for item in keep}
        for path in self._folder.glob("*"):
            if path.name not in wanted:
                with suppress(OSError), _locked(path):  # An install under way holds its folder's lock.
                    shutil.rmtree(path)

    async def _unpack(
        self, source: str, digest: str, staging: Path, files: Path, on_progress: OnProgress | None
    ) -> tuple[Program, dict[str, Member]]:
        pinned, zipped = staging / "pinned", staging / "archive"
        await fetch(source, digest, pinned, self._limits.bundle_bytes, "The bundle", on_progress)
        with pinned.open("rb") as file:
            if file.read(2) == b"PK":
                return await trio.to_thread.run_sync(self._unpack_mcpb, pinned, files)
        manifest = await trio.to_thread.run_sync(self._read_manifest, pinned)
        archive = manifest.archive_here()
        limit = min(archive.size, self._limits.bundle_bytes)
        await fetch(locate(source, archive.location), archive.sha256, zipped, limit, "The archive", on_progress)
        await trio.to_thread.run_sync(self._unpack_listed, zipped, files, archive.members)
        return manifest, archive.members

    def _read_manifest(self, path: Path) -> RuntimeManifest:
        check_manifest_size(path.stat().st_size, self._limits)
        return read_manifest(path.read_bytes(), RuntimeManifest, "The file is no .mcpb, and as a runtime manifest it")

    def _unpack_mcpb(self, path: Path, files: Path) -> tuple[Program, dict[str, Member]]:
        with open_archive(path, self._limits) as contents:
            manifest = mcpb.read_mcpb(contents.read_manifest(mcpb.FILE))
            best_platform(manifest.platforms)
            return manifest.program(), contents.unpack(files, manifest.executables)

    def _unpack_listed(self, path: Path, files: Path, members: dict[str, Member]) -> None:
        with open_archive(path, self._limits) as contents:
            contents.unpack_exactly(files, members)

    def _publish(self, release: Release, draft: Path) -> None:
        home = self._folder / release.digest
        try:
            self._examine(release)  # A provider may be running from it.
        except Refusal:
            with suppress(FileNotFoundError):
                home.rename(draft.with_name("damaged"))
            try:
                draft.rename(home)
            except OSError:
                if not home.is_dir():  # Otherwise another install of the same bytes was first.
                    raise

    def _examine(self, release: Release) -> Evidence:
        folder = self.folder_of(release)
        try:
            if release.builtin:
                return examine_builtin(release.builtin, release.members_digest)
            listing = folder.with_name(_MEMBERS).read_bytes()
            if digest_bytes(listing) != release.members_digest:
                raise invalid("The release's list of members was altered.")
            words = (release.launch.command, *release.launch.args)
            named = [os.path.join(folder, word.replace("${/}", "/").removeprefix("${__dirname}/")) for word in words]
            members = msgspec.json.decode(listing, type=dict[str, Member])
            return examine(folder, members, [os.path.normpath(path) for path in named])
        except OSError as error:
            raise invalid(f"The release is missing from the cache, or cannot be read: {error.strerror}.") from None

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        staging = Path(tempfile.mkdtemp(dir=private_folder(self._folder), prefix="staging-"))
        with _locked(staging):
            try:
                yield staging
            finally:
                shutil.rmtree(staging)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
