"""Posts a notice to an owner's webhook."""

import html

import httpx
import msgspec
import trio

from gatepost.daemon.outbound import http_client, transport_refusal
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.notices import Format, ShowNotice

from ..hub import Hub
from ..public_web import public_request

SEAL_PURPOSE = "notice webhook"
_SECONDS = 10


class Webhook(msgspec.Struct, frozen=True):
    id: str
    owner: str
    device: str | None
    url: bytes
    origin: str
    format: Format


async def post(hub: Hub, webhook: Webhook, notice: ShowNotice) -> str | None:
    """Why it failed, or None. One that was set on a device gives that device no way into the hub's own network."""
    headers, body = _message(webhook.format, notice)
    try:
        url = hub.keys.unseal(SEAL_PURPOSE, webhook.url).decode()
        with trio.fail_after(_SECONDS):
            if webhook.device:
                async with public_request("POST", url, headers, body) as response:
                    return _failure(webhook, response)
            async with (
                http_client(timeout=None) as client,
                client.stream("POST", url, headers=headers, content=body) as response,
            ):
                return _failure(webhook, response)
    except trio.TooSlowError:
        return f"{webhook.origin} did not answer within {_SECONDS} s."
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        return transport_refusal(error, webhook.origin).message
    except Refusal as refusal:
        return refusal.message


def _failure(webhook: Webhook, response: httpx.Response) -> str | None:
    return None if response.is_success else f"{webhook.origin} answered with HTTP {response.status_code}."


def _message(format: Format, notice: ShowNotice) -> tuple[dict[str, str], bytes]:
    title, text = f"Gatepost: {notice.title}", "\n".join(notice.lines)
    if format == "slack":
        message = {"text": html.escape(f"{title}\n{text}", quote=False), "mrkdwn": False, "unfurl_links": False}
        return {"Content-Type": "application/json"}, to_json(message)
    link = str(httpx.URL(notice.lines[-1]))
    return {"Content-Type": "text/plain; charset=utf-8", "Title": title, "Click": link}, text.encode()
