"""Limits how often one address may use a route that asks for no credential. Each pod counts for itself."""

import ipaddress
from collections import OrderedDict

import trio
from quart import current_app, request

from gatepost.protocol.errors import Code, Refusal

from . import this_hub

MOST_A_MINUTE = 300
_REMEMBERED = 10_000


class Rates:
    """A leaking bucket for each key. Past `_REMEMBERED` keys, the quietest is forgotten."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def admit(self, key: object, now: float) -> bool:
        level, at = self._buckets.pop(key, (0, now))
        level = max(level - (now - at) * MOST_A_MINUTE / 60, 0)
        room = level + 1 <= MOST_A_MINUTE
        self._buckets[key] = level + room, now
        if len(self._buckets) > _REMEMBERED:
            self._buckets.popitem(last=False)
        return room


def limit_rate() -> None:
    """Counts this request against its address and its blueprint."""
    rates: Rates = current_app.extensions.setdefault("rates", Rates())
    peer = (request.scope.get("client") or ("",))[0]
    forwarded = ",".join(request.headers.getlist("X-Forwarded-For")) if this_hub().settings.behind_proxy else ""
    if not rates.admit((request.blueprint, source_of(peer, forwarded)), trio.current_time()):
        raise Refusal(Code.OVERLOADED, f"This address has made more than {MOST_A_MINUTE} such requests a minute.")


def source_of(peer: str, forwarded: str) -> str:
    """Only the last forwarded address is the proxy's own word. An IPv6 customer has a whole /64."""
    try:
        address = ipaddress.ip_address(forwarded.rpartition(",")[2].strip() or peer)
    except ValueError:
        return peer
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or int(address) >> 64)
    return str(address)
