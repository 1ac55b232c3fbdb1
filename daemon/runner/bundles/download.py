"""Copies a file or URL into the cache's staging folder. The copy is what is hashed, so it cannot change afterwards."""

import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urljoin

import httpx
import trio

from gatepost.daemon.outbound import http_client, origin_of, transport_refusal
from gatepost.protocol.errors import Code, Refusal

from .manifest import invalid

OnProgress = Callable[[int, int | None], object]
"""Told the bytes so far and the total, if known. It starts again for the archive that a manifest names."""

_Sink = Callable[[bytes, int | None], Awaitable[None]]


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def locate(manifest: str, location: str) -> str:
    """Where a manifest's archive is. One from the network cannot name a file on this machine."""
    if is_url(location):
        return location
    if ":" in location or "\0" in location or location.startswith("/"):
        raise invalid(f"The archive's location {location!r} is neither a relative path nor an HTTP URL.")
    return urljoin(manifest, location) if is_url(manifest) else str(Path(manifest).parent / location)


async def fetch(source: str, sha256: str, target: Path, limit: int, title: str, on_progress: OnProgress | None) -> None:
    digest, size = hashlib.sha256(), 0

    async def take(chunk: bytes, total: int | None) -> None:
        nonlocal size
        size += len(chunk)
        if max(size, total or 0) > limit:
            raise Refusal(Code.TOO_LARGE, f"{title} is larger than the {limit:,} bytes allowed.", "Check its source.")
        digest.update(chunk)
        await file.write(chunk)
        if on_progress:
            on_progress(size, total)

    async with await trio.open_file(target, "xb") as file:
        await (_download if is_url(source) else _copy)(source, take)
    if digest.hexdigest() != sha256:
        raise invalid(
            f"{title} has the wrong digest: {digest.hexdigest()}, where {sha256} was pinned.",
            "Check the digest with its publisher, and get a good copy.",
        )


async def _copy(source: str, take: _Sink) -> None:
    path = trio.Path(source)
    try:
        if not await path.is_file():
            raise Refusal(Code.FILE_INVALID, f"{source} is not a file.", "Give a .mcpb file or a runtime manifest.")
        total, file = (await path.stat()).st_size, await path.open("rb")
    except OSError as error:
        raise Refusal(Code.FILE_INVALID, f"{source} cannot be read: {error.strerror}.") from None
    async with file:
        while chunk := await file.read(1 << 20):
            await take(chunk, total)


async def _download(url: str, take: _Sink) -> None:
    response = None
    try:
        async with (
            http_client(follow_redirects=True, timeout=30, headers={"Accept-Encoding": "identity"}) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:
                raise Refusal(Code.DOWNLOAD_FAILED, f"{origin_of(url)} answered with HTTP {response.status_code}.")
            length = response.headers.get("Content-Length", "")
            async for chunk in response.aiter_raw():
                await take(chunk, int(length) if length.isdecimal() else None)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        if response is None:
            failure = transport_refusal(error, url)
            raise Refusal(Code.DOWNLOAD_FAILED, failure.message, failure.remedy) from None
        cause = f"The download from {origin_of(url)} was cut after {response.num_bytes_downloaded:,} bytes."
        raise Refusal(Code.DOWNLOAD_FAILED, cause) from None
