"""Who is asking: a client that registered here, or one whose id is the URL of its own metadata document."""

import hmac
import re
from typing import Annotated
from urllib.parse import urlsplit

import msgspec

from gatepost.capabilities.trust import is_loopback
from gatepost.protocol.codec import Message, convert, parse_json, to_text
from gatepost.protocol.errors import Refusal

from ...keys import HubKeys
from ...seals import Seal
from .protocol import OAuthRefusal

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
LONGEST_ID = 2048

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/[A-Za-z0-9._~:/?\[\]@!$&'()*+,;=%-]{1,500}")
_NOT_APPS = {"about", "blob", "data", "file", "filesystem", "ftp", "intent", "javascript", "vbscript", "ws", "wss"}


class Metadata(msgspec.Struct, frozen=True):
    """The part of RFC 7591 that matters here. Other fields are ignored, and none of their URLs is fetched."""

    redirect_uris: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=16)]
    client_id: str | None = None
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None
    grant_types: tuple[str, ...] | None = None


class Client(Message, frozen=True, array_like=True):
    name: str
    redirect_uris: tuple[str, ...]
    confidential: bool

    def may_return_to(self, uri: str) -> bool:
        """An exact match, but for the port on loopback, which an app learns only as it starts (RFC 8252)."""
        return is_redirect_uri(uri) and _without_loopback_port(uri) in map(_without_loopback_port, self.redirect_uris)


_CLIENT = Seal(Client, "gpc_", "oauth client")


def read_metadata(data: bytes) -> Metadata:
    try:
        metadata = convert(parse_json(data.removeprefix(b"\xef\xbb\xbf")), Metadata)
    except Refusal as refusal:
        raise OAuthRefusal(
            "invalid_client_metadata", f"The client's metadata is not valid: {refusal.message}"
        ) from None
    if "authorization_code" not in (metadata.grant_types or ["authorization_code"]):
        raise OAuthRefusal("invalid_client_metadata", "The client's grant_types must include authorization_code.")
    for uri in metadata.redirect_uris:
        if not is_redirect_uri(uri):
            raise OAuthRefusal(
                "invalid_redirect_uri",
                f"{uri[:100]} cannot be a redirect URI. Use https, http on loopback, or an app's own scheme, "
                "with no user or fragment.",
            )
    return metadata


def client_of(metadata: Metadata, confidential: bool) -> Client:
    return Client((metadata.client_name or "").strip()[:80] or "An MCP client", metadata.redirect_uris, confidential)


def register(keys: HubKeys, client: Client) -> str:
    """Its id, which holds all that the hub knows of it."""
    if len(client_id := _CLIENT.make(keys, client)) > LONGEST_ID:
        raise OAuthRefusal("invalid_client_metadata", "The name and redirect URIs are past 1,400 bytes in all.")
    return client_id


def registered(keys: HubKeys, client_id: str) -> Client:
    if client := _CLIENT.open(keys, client_id):
        return client
    raise OAuthRefusal("invalid_client", "The client is not registered with this hub.")


def secret_of(keys: HubKeys, client_id: str) -> str:
    return to_text(hmac.digest(keys.derive("oauth client secret"), client_id.encode(), "sha256"))


def has_document(client_id: str) -> bool:
    return client_id.startswith("https://")


def authenticate_client(keys: HubKeys, client_id: str, secret: str) -> None:
    """A client with a document has no secret. Its grant was made to its id, and PKCE does the rest."""
    if has_document(client_id) or not registered(keys, client_id).confidential:
        return
    if not hmac.compare_digest(secret.encode(), secret_of(keys, client_id).encode()):
        raise OAuthRefusal("invalid_client", "The client's secret is missing or wrong.")


def is_redirect_uri(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        if not _URI.fullmatch(uri) or "@" in parts.netloc or "%" in parts.netloc or parts.port == 0:
            return False
    except ValueError:
        return False
    if parts.scheme == "http":
        return is_loopback(parts.hostname or "")
    return bool(parts.hostname) if parts.scheme == "https" else parts.scheme not in _NOT_APPS


def _without_loopback_port(uri: str) -> str:
    parts = urlsplit(uri)
    return parts._replace(netloc=parts.hostname or "").geturl() if parts.scheme == "http" else uri
