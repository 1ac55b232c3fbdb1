"""Recognises the sandbox's refusals in what a provider says."""

import re
from pathlib import Path

from .grants import Grants
from .places import within

_LONGEST_TEXT = 16_384
_NETWORK = re.compile(
    r"ENETUNREACH|EAI_AGAIN|ENOTFOUND|ECONNREFUSED|EAFNOSUPPORT|network is unreachable|name resolution|getaddrinfo"
    r"|could not resolve|name or service not known|nodename nor servname|connection refused|dns error|fetch failed"
    r"|address family not supported",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"EROFS|read-only file system|readonly database", re.IGNORECASE)
_DENIED = re.compile(r"EACCES|EPERM|permission denied|operation not permitted|unable to open database", re.IGNORECASE)
_ABSENT = re.compile(r"ENOENT|no such file|does not exist|cannot find module", re.IGNORECASE)
_ENDPOINT = re.compile(r"/dev/(?!null|shm)\w|\.sock(et)?\b|/run/\S{0,80}bus\b")
_PATH = re.compile(r"""(?<=['"`])/[^'"`\n]+|(?<![\w/:.~'"`])/[^\s'"`:,;)]+""")


def explain_denial(text: str, grants: Grants) -> str | None:
    """The remedy, if an error or the end of a provider's stderr looks like the sandbox's doing.

    The answer is one of a few fixed sentences and depends on no file, so it may leave the device.
    """
    if not grants.sandboxed:
        return None
    for line in reversed(text[-_LONGEST_TEXT:].splitlines()):
        if found := _diagnose(line, grants):
            cause, flag = found
            return f"The sandbox may be the cause: {cause}. Its owner can run `gatepost plugin set NAME {flag}`."
    return None


def _diagnose(line: str, grants: Grants) -> tuple[str, str] | None:
    if not grants.network and _NETWORK.search(line):
        return "this plugin has no network", "--network"
    denied, absent = _DENIED.search(line), _ABSENT.search(line)
    paths = [Path(found) for found in _PATH.findall(line)]
    writable = [Path(path) for path in (*grants.write, *grants.dev)]
    unwritable = [path for path in paths if not within(path, writable)]
    unreadable = [path for path in unwritable if not within(path, map(Path, grants.read))]
    if (denied or absent) and _ENDPOINT.search(line) and not any(within(p, map(Path, grants.dev)) for p in paths):
        return "this plugin reaches only the devices and sockets that it was granted", "--dev PATH"
    if _READ_ONLY.search(line) or (denied and unwritable and not unreadable):
        return "this plugin writes only where it was granted", "--write DIR"
    # Under bubblewrap, what was not granted is simply not there.
    if (denied and not paths) or ((denied or absent) and unreadable):
        return "this plugin sees only the files that it was granted", "--read DIR` or `--write DIR"
    return None
