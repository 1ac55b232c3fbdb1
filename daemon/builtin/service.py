"""HTTP to a remote service, with each failure sorted by what it says about a write."""

import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TypeVar

import httpx
import msgspec
import trio

from gatepost.capabilities.trust import is_loopback
from gatepost.daemon.outbound import http_client, transport_refusal
from gatepost.plugin import NotStarted, OutcomeUnknown, ToolError
from gatepost.protocol import VERSION
from gatepost.protocol.codec import MALFORMED, Json

T = TypeVar("T")
Query = Mapping[str, str | int | None]

ATTEMPTS = 4
"""For one request, counting redirects and waits for a rate limit."""
_LONGEST_WAIT = 10
_SECONDS = 60
_LARGEST_ANSWER = 32 << 20
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@dataclass(frozen=True)
class Answer:
    service: str
    write: bool
    response: httpx.Response
    body: bytes

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except MALFORMED as error:
            raise _doubt(f"{self.service}'s answer cannot be understood: {error}.", self.write) from None

    def failure(self, reason: str) -> ToolError:
        """Only a service that answers below 500, and not with "see other", has said that it did nothing."""
        status = self.response.status_code
        message = f"{self.service} answered HTTP {status}: {reason[:1000]}"
        return _doubt(message, self.write) if status >= 500 or status == 303 else ToolError(message)

    def number(self, header: str) -> int | None:
        with suppress(KeyError, ValueError):
            return int(self.response.headers[header])
        return None


class Service:
    def __init__(self, name: str, api_url: str) -> None:
        self._name = name
        self._base = _base_url(api_url)
        self._paused_until: dict[str, float] = {}
        self._skew = 0.0

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        return http_client(headers={"User-Agent": f"gatepost/{VERSION}"}, timeout=httpx.Timeout(30, connect=10))

    def url(self, path: str, query: Query | None = None) -> httpx.URL:
        given = {key: value for key, value in (query or {}).items() if value is not None}
        try:
            return httpx.URL(str(self._base).rstrip("/") + path, params=given)
        except httpx.InvalidURL as error:
            raise ToolError(f"The arguments make no valid URL: {error}") from None

    def follow(self, answer: Answer, link: str) -> httpx.URL:
        """Where a redirect or a link leads, provided that the credential would stay with its service."""
        url = answer.response.url.join(link)
        if (url.scheme, url.netloc) != (self._base.scheme, self._base.netloc):
            raise ToolError(f"{self._name} pointed to another host, {url.host}, which the plugin does not follow.")
        return url

    def now(self) -> float:
        """The service's time, up to a second behind, even if this machine's clock is wrong."""
        return time.time() + self._skew

    def pause(self, limit: str, seconds: float) -> None:
        """Holds back every request that counts against this rate limit."""
        self._paused_until[limit] = max(self._paused_until.get(limit, 0), time.monotonic() + seconds)

    async def exchange(
        self, method: str, url: httpx.URL, *, headers: dict[str, str], body: Json | None, write: bool, limit: str
    ) -> Answer:
        """Sends one request, once."""
        while (wait := self._paused_until.get(limit, 0) - time.monotonic()) > 0:
            if wait > _LONGEST_WAIT:
                raise NotStarted(f"{self._name}'s rate limit is reached. Try again in {wait:.0f} s.")
            await trio.sleep(wait)
        request = self._client.build_request(method, url, headers=headers, json=body)
        data = bytearray()
        try:
            with trio.fail_after(_SECONDS):
                async with aclosing(await self._client.send(request, stream=True)) as response:
                    async for chunk in response.aiter_bytes():
                        data += chunk
                        if len(data) > _LARGEST_ANSWER:
                            break
        except _UNSENT as error:
            refusal = transport_refusal(error, str(url))
            raise NotStarted(f"{refusal.message} {refusal.remedy}") from None
        except (httpx.HTTPError, trio.TooSlowError) as error:
            raise _doubt(f"{self._name}'s answer was lost ({type(error).__name__}).", write) from None
        if len(data) > _LARGEST_ANSWER:
            kind = OutcomeUnknown if write else ToolError
            raise kind(f"{self._name}'s answer is larger than the plugin's limit of {_LARGEST_ANSWER >> 20} MiB.")
        with suppress(KeyError, ValueError):
            self._skew = parsedate_to_datetime(response.headers["date"]).timestamp() - time.time()
        return Answer(self._name, write, response, bytes(data))


def _doubt(message: str, write: bool) -> ToolError:
    return OutcomeUnknown(f"{message} The write may have happened.") if write else NotStarted(message)


def _base_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text.strip())
        if url.host and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))):
            return url
    raise ToolError("The setting api_url must be an https:// URL. Plain http:// is for loopback alone.")
