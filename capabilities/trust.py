"""A channel's trust file: the one hub that a runner obeys, and that hub's keys."""

import ipaddress
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from gatepost.protocol.codec import Message, convert, parse_json, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import LINK_PATH, Signed

from .keys import KEY_BYTES, Purpose, key_id, open_signed

T = TypeVar("T")

_PORTS = {"http": 80, "https": 443}
_WEB_SCHEMES = {"ws": "http", "wss": "https"}


class TrustedKey(Message, frozen=True):
    """Times are hub time, in milliseconds since 1970."""

    id: str
    public_key: bytes
    not_before: int = 0
    not_after: int | None = None
    revoked: bool = False

    def valid_at(self, now: int) -> bool:
        return not self.revoked and self.not_before <= now and (self.not_after is None or now < self.not_after)


class Trust(Message, frozen=True):
    channel: str
    hub: str
    link: str
    keys: tuple[TrustedKey, ...]

    def open(self, kind: type[T], signed: Signed, purpose: Purpose, now: int) -> T:
        """What the hub signed, under a key that is valid now."""
        for key in self.keys:
            if key.id == signed.key and key.valid_at(now):
                return open_signed(kind, signed, key.public_key, purpose, self.channel)
        raise Refusal(Code.BAD_SIGNATURE, f"A {purpose} message is signed by a key that is not trusted now.")

    def to_file(self) -> bytes:
        return msgspec.json.format(to_json(self)) + b"\n"


def trust_for(channel: str, hub: str, keys: Iterable[TrustedKey]) -> Trust:
    return Trust(channel, hub, hub.replace("http", "ws", 1) + LINK_PATH, tuple(keys))


def read_trust(data: bytes, channel: str) -> Trust:
    """The checks that need no clock. There is no fallback to another channel."""
    try:
        trust = convert(parse_json(data), Trust)
        hub = origin_of(trust.hub)
        link = urlsplit(trust.link)
        link_origin = origin_of(f"{_WEB_SCHEMES.get(link.scheme)}://{link.netloc}")
    except (Refusal, ValueError) as error:
        raise _invalid(f"cannot be used: {getattr(error, 'message', error)}") from None
    if trust.channel != channel:
        raise _invalid(f"is for the channel {trust.channel!r}, not {channel!r}.")
    if link_origin != hub:
        raise _invalid("puts the link on another origin than the hub's.")
    if link.path != LINK_PATH or link.query or link.fragment:
        raise _invalid(f"gives the link a path other than {LINK_PATH}.")
    if any(len(key.public_key) != KEY_BYTES or key.id != key_id(key.public_key) for key in trust.keys):
        raise _invalid("has a key that does not match its id.")
    if all(key.revoked for key in trust.keys):
        raise _invalid("has no key that is not revoked.")
    return trust


def signing_key(trust: Trust, signer: str) -> TrustedKey:
    for key in trust.keys:
        if key.id == signer:
            return key
    raise _invalid("does not hold the key that the hub signs with.")


def check_validity(trust: Trust, signer: str, now: int) -> None:
    """The checks that need the time. That is the hub's, so they wait for the handshake."""
    if not any(key.valid_at(now) for key in trust.keys):
        raise _invalid("has no key that is valid now.")
    if not signing_key(trust, signer).valid_at(now):
        raise _invalid("holds the hub's key as revoked or out of date.")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def origin_of(url: str) -> str:
    """A hub's address in one spelling. Plain HTTP is for loopback alone."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in _PORTS or parts.username or parts.path.strip("/") or parts.query:
        raise Refusal(Code.SETTING_INVALID, f"{url!r} is not an origin such as https://hub.example.com.")
    if parts.scheme == "http" and not is_loopback(host):
        raise Refusal(Code.SETTING_INVALID, f"{url!r} is not encrypted, which only loopback may be.", "Use https.")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}" + ("" if port in (None, _PORTS[parts.scheme]) else f":{port}")


def _invalid(reason: str) -> Refusal:
    return Refusal(Code.TRUST_CONFIG_INVALID, f"The trust file {reason}")
