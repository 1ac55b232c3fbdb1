"""Verified releases: bundles in the device's cache, and the built-ins.

release = await cache.install(source, sha256)        # or builtin_release(kind); keep it in the plugin's record
settings = release.resolve(given, secrets, cwd)      # checked, with defaults; keep these too
evidence = await cache.verify(release)               # before each launch
start = release.invocation(cache.folder_of(release), settings, secrets)
evidence.check()                                     # before each call
"""

from .builtins import builtin_release
from .cache import ReleaseCache
from .evidence import Evidence
from .manifest import Limits
from .packing import pack
from .release import Invocation, Release

__all__ = ["Evidence", "Invocation", "Limits", "Release", "ReleaseCache", "builtin_release", "pack"]
