"""A token's path caveats. Only the device can follow links, so it has the last word on them."""

import os
from collections.abc import Sequence
from pathlib import Path

from gatepost.protocol.calls import PathCaveat
from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code, Refusal

from .records import Record

_LONGEST_PATH = 4096


def check_paths(caveats: Sequence[PathCaveat], arguments: Json, record: Record) -> None:
    """An absent argument is refused too, since a tool's default could be anywhere."""
    # Other servers take a relative path from their working folder, an allowed folder or a repository: nobody can tell.
    root = record.settings["root"][0] if record.builtin == "files" else ""
    for caveat in caveats:
        given, folder = arguments.get(caveat.argument), _readings(caveat.folder, root)
        paths = given if isinstance(given, list) and given else [given]
        for readings in (_readings(path, root) for path in paths):
            if not (folder and readings and all(path.is_relative_to(folder[0]) for path in readings)):
                kind = "a path" if root else "an absolute path"
                cause = f"The argument {caveat.argument[:100]!r} must be {kind} under the folder that the token allows."
                raise Refusal(Code.NOT_PERMITTED, cause)


def _readings(path: object, root: str) -> list[Path]:
    """Where a path leads. The kernel follows a link before the `..` after it, and many programs do the reverse."""
    if not isinstance(path, str) or "\0" in path or len(path) > _LONGEST_PATH:
        return []
    if not os.path.isabs(whole := os.path.join(root, path)):
        return []
    try:
        return [Path(os.path.realpath(form)) for form in dict.fromkeys([whole, os.path.normpath(whole)])]
    except (OSError, RecursionError):
        return []
