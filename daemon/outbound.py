"""How every outbound connection chooses its proxy and whom it trusts."""

import ipaddress
import os
import ssl
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import httpx

from gatepost.protocol.errors import Code, Refusal

_PROXY_VARIABLE = {"ws": "http", "wss": "https"}


def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, and those in `SSL_CERT_FILE` and `SSL_CERT_DIR`. Shared: do not alter it."""
    return _context(os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None)


@cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if file or folder:
        try:
            context.load_verify_locations(file, folder)
        except OSError as error:
            raise Refusal(Code.SETTING_INVALID, f"SSL_CERT_FILE ({file}) gives no certificate: {error}") from None
        # OpenSSL takes the variables in place of the system's store, and a private authority should add to it.
        system = ssl.get_default_verify_paths()
        bundle = system.openssl_cafile if os.path.isfile(system.openssl_cafile) else None
        context.load_verify_locations(bundle, system.openssl_capath)
    return context


def proxy_for(url: str) -> str | None:
    """The proxy for an HTTP or WebSocket URL, by `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    Loopback never goes through a proxy, whose own loopback is another machine's.
    """
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy = proxies.get(_PROXY_VARIABLE.get(parts.scheme, parts.scheme)) or proxies.get("all")
    if not proxy:
        return None
    port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().replace(",", " ").split()]
    if any(_covers(rule, parts.hostname or "", port) for rule in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(rule: str, host: str, port: int) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule.strip("[]"), strict=False)
    except ValueError:
        domain = "." + rule.lstrip("*.")
        return rule == "*" or f".{host}".endswith(domain) or f".{host}:{port}".endswith(domain)


class _Router(httpx.AsyncBaseTransport):
    """Keeps a pool for each proxy, so that `proxy_for` decides for HTTP as it does for WebSockets."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._pools: dict[str | None, httpx.AsyncHTTPTransport] = {}
        self._routes: dict[tuple[str, bytes], httpx.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.scheme, request.url.netloc
        if origin not in self._routes:
            if not 0 <= (request.url.port or 0) <= 0xFFFF:  # The resolver would wrap it round to another port.
                raise httpx.ConnectError("its port is out of range")
            self._routes[origin] = self._pool(proxy_for(str(request.url)))
        return await self._routes[origin].handle_async_request(request)

    def _pool(self, proxy: str | None) -> httpx.AsyncHTTPTransport:
        if proxy not in self._pools:
            self._pools[proxy] = httpx.AsyncHTTPTransport(verify=tls_context(), proxy=_proxy(proxy), **self._options)
        return self._pools[proxy]

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def _proxy(url: str | None) -> httpx.Proxy | None:
    if url is None:
        return None
    try:
        proxy = httpx.Proxy(url, ssl_context=tls_context() if url.startswith("https:") else None)
    except (ValueError, httpx.InvalidURL):
        proxy = None
    if proxy is None or proxy.url.scheme not in ("http", "https"):
        raise httpx.ProxyError("the proxy in the environment is not an http:// or https:// URL")
    return proxy


class HttpClient(httpx.AsyncClient):
    """httpx parses a redirect even when it will not follow it, and a server's malformed one escapes as any error."""

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with suppress(ValueError, httpx.InvalidURL):
            return await super().send(request, **options)
        raise httpx.RemoteProtocolError("its address, or one that it redirects to, is malformed")


def http_client(**options: Any) -> httpx.AsyncClient:
    """An `httpx.AsyncClient`, with its usual options, that obeys `proxy_for` and `tls_context` and reads no .netrc."""
    pooling = {"limits": options.pop("limits")} if "limits" in options else {}
    return HttpClient(transport=_Router(pooling), trust_env=False, **options)


def origin_of(url: str) -> str:
    """What a message may show of a URL. Its user, path and query can hold a credential."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.split('/')[0].split('?')[0].split('#')[0].rpartition('@')[2]}"


def transport_refusal(error: BaseException, url: str) -> Refusal:
    """Explains a failure of httpx, trio or ssl to reach `url`, by the deepest error behind it."""
    causes = [error]
    while (cause := _behind(causes[-1])) is not None and cause not in causes:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Refusal(
                Code.TRANSPORT,
                f"The certificate of {origin_of(url)} is not trusted: {cause.verify_message.rstrip('.')}.",
                "Check the address and this machine's clock. For a private authority, set SSL_CERT_FILE.",
            )
    if any(isinstance(cause, httpx.TimeoutException | TimeoutError) for cause in causes):
        detail = "it timed out"
    else:
        detail = next((str(cause) for cause in reversed(causes) if str(cause)), type(error).__name__)
    if isinstance(error, httpx.ProxyError):
        return Refusal(
            Code.TRANSPORT, f"The proxy gave no way to {origin_of(url)}: {detail}.", "Check HTTPS_PROXY and NO_PROXY."
        )
    return Refusal(Code.TRANSPORT, f"{origin_of(url)} cannot be reached: {detail.rstrip('.')}.")


def _behind(error: BaseException) -> BaseException | None:
    return error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
