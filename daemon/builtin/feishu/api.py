"""Feishu's HTTP API: its tenant token, error codes and rate limits."""

from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
import trio

from gatepost.plugin import NotStarted, OutcomeUnknown, ToolError
from gatepost.protocol.codec import MALFORMED, Json

from ..service import ATTEMPTS, Answer, Query, Service

T = TypeVar("T")
HOSTS = {"cn": "https://open.feishu.cn", "global": "https://open.larksuite.com"}

_TOKEN_MARGIN_SECONDS = 300
_STALE_TOKEN = (99991661, 99991663, 99991668)
_RATE_LIMITED = (99991400, 230020)
_STILL_SENDING = 230049
_BUSY = (1, 1000040343)


class Rejected(ToolError):
    """The service refuses the app itself, which trying again soon will not change."""


class _Status(msgspec.Struct):
    code: int
    msg: str = ""


class Data(msgspec.Struct, Generic[T]):
    """The envelope of most answers."""

    data: T


class _Token(msgspec.Struct):
    tenant_access_token: str
    expire: int


class _Bot(msgspec.Struct):
    open_id: str


class _BotInfo(msgspec.Struct):
    bot: _Bot


class Timing(msgspec.Struct, rename="pascal"):
    """In seconds, as the service sets them."""

    ping_interval: float = 120
    reconnect_interval: float = 120
    reconnect_nonce: float = 30


class Endpoint(msgspec.Struct, rename={"url": "URL", "timing": "ClientConfig"}):
    url: str
    timing: Timing | None = None


class Api:
    def __init__(self, api_url: str, app_id: str, app_secret: str) -> None:
        self.service = Service("Feishu", api_url)
        self.app_id = app_id.strip()
        self._app_secret = app_secret.strip()
        self._token = ""
        self._token_expires = 0.0
        self._refreshing = trio.Lock()
        self._open_id = ""

    async def get(self, path: str, query: Query | None = None) -> Answer:
        return await self._request("GET", path, query, None)

    async def post(self, path: str, query: Query | None, body: Json) -> Answer:
        return await self._request("POST", path, query, body)

    async def open_id(self) -> str:
        """The id under which the app's bot appears as a sender."""
        self._open_id = self._open_id or (await self.get("/open-apis/bot/v3/info")).read(_BotInfo).bot.open_id
        return self._open_id

    async def endpoint(self) -> Endpoint:
        """Where to make the long connection. Its URL serves once."""
        answer = await self._sign_in("/callback/ws/endpoint", {"AppID": self.app_id, "AppSecret": self._app_secret})
        return answer.read(Data[Endpoint]).data

    async def token(self) -> str:
        async with self._refreshing:
            if not self._token or self.service.now() > self._token_expires:
                credentials = {"app_id": self.app_id, "app_secret": self._app_secret}
                answer = await self._sign_in("/open-apis/auth/v3/tenant_access_token/internal", credentials)
                granted = answer.read(_Token)
                self._token = granted.tenant_access_token
                self._token_expires = self.service.now() + granted.expire - _TOKEN_MARGIN_SECONDS
            return self._token

    async def _sign_in(self, path: str, credentials: Json) -> Answer:
        url = self.service.url(path)
        answer = await self.service.exchange("POST", url, headers={}, body=credentials, write=False, limit="")
        status = _status(answer)
        if status.code in _BUSY + _RATE_LIMITED or answer.response.status_code >= 429:
            raise NotStarted(f"Feishu is busy: {status.msg} (code {status.code}).")
        if status.code:
            raise Rejected(f"Feishu refused the app: {status.msg} (code {status.code}). Check app_id and app_secret.")
        return answer

    async def _request(self, method: str, path: str, query: Query | None, body: Json | None) -> Answer:
        """Repeats a request only when the answer says that it did nothing."""
        url, write = self.service.url(path, query), method != "GET"
        for _ in range(ATTEMPTS):
            token = await self.token()
            headers = {"Authorization": f"Bearer {token}"}
            answer = await self.service.exchange(method, url, headers=headers, body=body, write=write, limit=method)
            status = _status(answer)
            if status.code == 0:
                return answer
            reason = f"{status.msg} (code {status.code})"
            if status.code in _STALE_TOKEN:
                if self._token == token:
                    self._token = ""
            elif status.code in _RATE_LIMITED or answer.response.status_code == 429:
                seconds = answer.number("x-ogw-ratelimit-reset")
                self.service.pause(method, 1 if seconds is None else seconds)
            elif write and status.code in (_STILL_SENDING, *_BUSY):
                raise OutcomeUnknown(f"Feishu may yet send the message: {reason}.")
            else:
                raise answer.failure(reason)
        raise NotStarted(f"Feishu turned the request away {ATTEMPTS} times: {reason}.")


def _status(answer: Answer) -> _Status:
    """The body's code decides, since a refusal may come with HTTP 200."""
    if answer.response.is_success:
        return answer.read(_Status)
    with suppress(*MALFORMED):
        if (status := msgspec.json.decode(answer.body, type=_Status)).code:
            return status
    if answer.response.status_code == 429:
        return _Status(_RATE_LIMITED[0], answer.response.reason_phrase)
    raise answer.failure(answer.response.reason_phrase)
