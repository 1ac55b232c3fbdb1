"""A built-in as a release, whose members are its installed source files, those that built-ins share, and the kit's."""

from pathlib import Path

import gatepost
from gatepost.daemon.builtin.catalog import builtin
from gatepost.protocol import VERSION
from gatepost.protocol.digests import digest_of

from .evidence import Evidence, measure
from .manifest import Launch, invalid
from .release import Release

PACKAGE = Path(gatepost.__file__).parent


def builtin_release(kind: str) -> Release:
    """The built-in as it is installed now. Call it at `plugin add` and at start: a new digest then is an upgrade."""
    entry = builtin(kind)
    members_digest, _ = _survey(entry.module)
    return Release(
        name=kind,
        version=VERSION,
        description=entry.description,
        launch=Launch("${python}", ("-P", "-m", entry.module)),  # -P keeps the working folder off the import path.
        settings=entry.settings,
        kit=True,
        builtin=kind,
        network=entry.network,
        digest=digest_of([kind, VERSION, entry, members_digest]),
        members_digest=members_digest,
    )


def examine_builtin(kind: str, members_digest: str) -> Evidence:
    found, evidence = _survey(builtin(kind).module)
    if found != members_digest:
        raise invalid(
            f"The files of the built-in {kind} have changed since the runner started.",
            "If Gatepost was upgraded, restart the runner. If not, install it again.",
        )
    return evidence


def _survey(module: str) -> tuple[str, Evidence]:
    digests, stamps = {}, {}
    own = PACKAGE.joinpath(*module.split(".")[1:])
    for path in (*own.rglob("*.py"), *own.parent.glob("*.py"), *(PACKAGE / "plugin").rglob("*.py")):
        real = str(path.resolve())  # Some installers link each file into place.
        member, stamps[real] = measure(real)
        digests[path.relative_to(PACKAGE).as_posix()] = member.sha256
    return digest_of(digests), Evidence(stamps, stamps.keys())
