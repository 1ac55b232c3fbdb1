"""Keeps other sites' pages away from the endpoint, even one whose name has been pointed at this machine."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from gatepost.protocol.errors import Code, Refusal

_DEFAULT_PORTS = {"http": 80, "https": 443}


@lru_cache(maxsize=64)
def check_origin(url: str, fronted: bool, host: bytes | None, origin: bytes | None) -> None:
    """`fronted` says that a certificate or a proxy has already vouched for the name in `Host`."""
    ours = _site(url)
    _, name, port = _site("http://" + str(host or b"localhost", "latin-1"))
    if not (fronted or name == ours[1] or _cannot_be_rebound(name)):
        raise Refusal(
            Code.NOT_PERMITTED, "The Host header names another server.", "Use the hub's URL, or set its public_url."
        )
    if origin is not None:
        theirs = _site(str(origin, "latin-1"))
        if theirs != ours and not (theirs[1:] == (name, port) and _cannot_be_rebound(name)):
            raise Refusal(Code.NOT_PERMITTED, "The request comes from another site's page.", "Call from a program.")


def _site(url: str) -> tuple[str, str, int | None]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return "", "", None


def _cannot_be_rebound(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return True
