"""What every OAuth request has in common: its errors, its parameters, and the resource that it names."""

from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from gatepost.capabilities.trust import origin_of
from gatepost.protocol.catalogue import PluginName
from gatepost.protocol.codec import convert
from gatepost.protocol.errors import Code, Refusal


class OAuthRefusal(Refusal):
    """A refusal with the name that OAuth gives it."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(Code.INVALID_REQUEST, message, "Connect again from the client.")
        self.error = error


def describe(refusal: Refusal) -> str:
    """In the characters that `error_description` may hold."""
    return "".join(c if " " <= c <= "~" and c not in '"\\' else "?" for c in refusal.message[:300])


def read_parameters(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """One with no value counts as absent."""
    found: dict[str, str] = {}
    for name, value in pairs:
        if name in found:
            error = "invalid_target" if name == "resource" else "invalid_request"
            raise OAuthRefusal(error, f"The parameter {name[:40]} is given twice.")
        if value:
            found[name] = value
    return found


def read_resource(hub_url: str, text: str) -> str:
    """One of this hub's MCP endpoints, in one spelling. The hub's own URL stands for `/mcp`."""
    with suppress(Refusal, ValueError):
        parts = urlsplit(text)
        path = parts.path.rstrip("/") or "/mcp"
        if origin_of(f"{parts.scheme}://{parts.netloc}") == hub_url and not parts.fragment:
            if path == "/mcp":
                return hub_url + path
            if path.startswith("/mcp/"):
                return f"{hub_url}/mcp/{convert(path.removeprefix('/mcp/'), PluginName)}"
    raise OAuthRefusal("invalid_target", f"The resource must be {hub_url}/mcp or {hub_url}/mcp/PLUGIN.")
