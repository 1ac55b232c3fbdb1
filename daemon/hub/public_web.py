"""Requests to an address that someone other than the hub's operator chose. They reach the public internet alone.

The name is resolved once, every address is checked, and the connection is made to a checked address, so a second
answer from DNS changes nothing. No redirect is followed, and no proxy is used, since it would resolve the name again.
"""

import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import httpx
import trio

from gatepost.daemon.outbound import HttpClient, tls_context
from gatepost.protocol.errors import Code, Refusal

_CONNECT_SECONDS = 2
_UNICAST = ipaddress.ip_network("2000::/3")  # Outside it lie the forms that wrap an IPv4 address, among much else.
_SPECIAL = tuple(
    map(
        ipaddress.ip_network,
        # Tunnels and protocol assignments, on which Python's releases disagree, and Azure's host services.
        ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "2002::/16", "3fff::/20"),
    )
)


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    ordinary = address.is_global and not address.is_multicast and (address.version == 4 or address in _UNICAST)
    return ordinary and not any(address in network for network in _SPECIAL)


def check_addresses(host: str, addresses: Sequence[str]) -> None:
    if not all(map(is_public, addresses)):
        raise Refusal(Code.NOT_PERMITTED, f"{host} is not a public address.", "Use one on the public internet.")


def web_url(text: str, schemes: Sequence[str]) -> httpx.URL:
    try:
        url = httpx.URL(text)
        named = url.host and "%" not in url.host and " " not in text
        if url.scheme in schemes and named and (url.port is None or 0 < url.port <= 0xFFFF):
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise Refusal(Code.INVALID_REQUEST, f"That is not a URL that starts with {':// or '.join(schemes)}://.")


@asynccontextmanager
async def public_request(
    method: str, address: str, headers: dict[str, str], content: bytes | None = None
) -> AsyncIterator[httpx.Response]:
    """The response, with its body unread. The caller bounds the time, and handles `httpx.HTTPError`."""
    url = web_url(address, ("https",))
    host = url.raw_host.decode()
    try:
        found = await trio.socket.getaddrinfo(host, url.port or 443, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise httpx.ConnectError(str(error)) from None
    addresses = [str(entry[4][0]) for entry in found]
    check_addresses(host, addresses)
    timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
    async with HttpClient(verify=tls_context(), trust_env=False, timeout=timeout) as client:
        for checked in addresses:
            request = client.build_request(
                method,
                url.copy_with(host=checked),
                headers=headers | {"Host": url.netloc.decode()},
                content=content,
                extensions={"sni_hostname": host},
            )
            try:
                response = await client.send(request, stream=True)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if checked == addresses[-1]:
                    raise
                continue
            yield response  # Closing the client closes it.
            return
