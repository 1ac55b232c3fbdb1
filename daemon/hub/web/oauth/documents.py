"""Fetches the metadata document that a client's id names. Nothing is cached: only a signed-in owner causes a fetch."""

from urllib.parse import unquote, urlsplit

import httpx
import trio

from gatepost.daemon.outbound import transport_refusal

from ...public_web import public_request, web_url
from .clients import LONGEST_ID, Client, client_of, read_metadata
from .protocol import OAuthRefusal

LARGEST_DOCUMENT = 16 * 1024
_SECONDS = 5
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity"}


async def fetch_client(client_id: str) -> Client:
    _check_id(client_id)
    metadata = read_metadata(await _download(client_id))
    if metadata.client_id != client_id:
        raise _invalid("gives another client_id than its own address")
    if "none" not in (
        metadata.token_endpoint_auth_method or "none",
        *(metadata.token_endpoint_auth_methods_supported or ()),
    ):
        raise _invalid("does not offer the token_endpoint_auth_method none")
    return client_of(metadata, confidential=False)


def _check_id(client_id: str) -> None:
    url = web_url(client_id, ("https",))
    try:
        segments = unquote(urlsplit(client_id).path).split("/")
    except ValueError:
        segments = []
    plain = client_id.isascii() and len(client_id) <= LONGEST_ID and "#" not in client_id and not url.userinfo
    if not plain or not any(segments) or {".", ".."} & set(segments):
        raise _invalid("needs an ASCII address with a path, and no user, fragment or dot segment")


async def _download(url: str) -> bytes:
    body = bytearray()
    try:
        with trio.fail_after(_SECONDS):
            async with public_request("GET", url, _HEADERS) as response:
                if response.status_code != 200:
                    raise _invalid(f"is answered with HTTP {response.status_code}, and no redirect is followed")
                async for part in response.aiter_raw():
                    body += part
                    if len(body) > LARGEST_DOCUMENT:
                        raise _invalid(f"is larger than {LARGEST_DOCUMENT} bytes")
    except trio.TooSlowError:
        raise _invalid(f"did not arrive within {_SECONDS} s") from None
    except (httpx.HTTPError, OSError) as error:
        raise transport_refusal(error, url) from None
    return bytes(body)


def _invalid(reason: str) -> OAuthRefusal:
    return OAuthRefusal("invalid_client", f"The client's metadata document {reason}.")
