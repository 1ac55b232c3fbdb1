"""One webhook delivery, from its raw bytes to the device's acknowledgement. Nothing of it is stored or queued here."""

import hmac
import re
from collections import defaultdict
from collections.abc import AsyncIterable
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

import msgspec
import structlog
import trio

from gatepost.daemon.clock import wall_ms
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.events import DeliverWebhook, DeliveryAck

from ..hub import Hub
from .endpoints import Endpoint, find_endpoint

log = structlog.get_logger()

_ANSWER_SECONDS = 9  # GitHub hangs up after 10.
_ACK_MS = 1000  # The device begins no flush that has less than this in which to be acknowledged.
_BODIES_HELD = 4
_FORM = "application/x-www-form-urlencoded"
_PAYLOAD_FIELD = re.compile(rb"(?:^|&)payload=([^&]*)")
_WHOLE_ESCAPES = re.compile(rb".{1,65536}[^%]*", re.DOTALL)
_EVENT = re.compile(r"[a-z][a-z0-9_]{0,63}")
_DELIVERY = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


@dataclass(frozen=True)
class Posted:
    """A request to an endpoint. A header that is missing is empty."""

    signature: str
    event: str
    delivery: str
    media_type: str
    length: int
    body: AsyncIterable[bytes]


class Undelivered(Refusal):
    """The delivery is sound, but the device did not acknowledge it."""


class _Usage:
    """What one endpoint takes of this pod."""

    def __init__(self) -> None:
        self.held = 0
        self._recent, self._at = 0.0, trio.current_time()

    def count(self, most_a_minute: int) -> None:
        now = trio.current_time()
        self._recent, self._at = max(self._recent - (now - self._at) * most_a_minute / 60, 0), now
        if self._recent + 1 > most_a_minute:
            raise Refusal(Code.OVERLOADED, f"The endpoint is past max_webhooks_a_minute ({most_a_minute}).")
        self._recent += 1


class Ingress:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._usage: defaultdict[str, _Usage] = defaultdict(_Usage)

    async def take(self, endpoint_id: str, posted: Posted) -> DeliveryAck:
        with trio.move_on_after(_ANSWER_SECONDS):
            endpoint = await find_endpoint(self._hub, endpoint_id)
            self._check_size(posted.length)
            usage, body = self._usage[endpoint.id], bytearray()
            try:
                async for part in posted.body:
                    body += part
                    usage.held += len(part)
                    self._check_size(len(body))
                    if usage.held > _BODIES_HELD * self._hub.settings.max_webhook_bytes:
                        raise Refusal(Code.OVERLOADED, "The endpoint has too many large deliveries under way.")
                _authenticate(endpoint.unseal(self._hub), body, posted)
                usage.count(self._hub.settings.max_webhooks_a_minute)  # Only now, so that forgeries use none of it.
                depth = self._hub.settings.max_json_depth
                payload = await trio.to_thread.run_sync(_payload, body, posted.media_type, depth)
                return await self._forward(endpoint, posted, payload)
            finally:
                usage.held -= len(body)
        raise Undelivered(Code.EXPIRED, f"The delivery was not acknowledged within {_ANSWER_SECONDS} s.")

    def _check_size(self, size: int) -> None:
        if size > (limit := self._hub.settings.max_webhook_bytes):
            raise Refusal(Code.TOO_LARGE, f"The delivery is larger than max_webhook_bytes ({limit}).")

    async def _forward(self, endpoint: Endpoint, posted: Posted, payload: bytes) -> DeliveryAck:
        hub = self._hub
        try:
            if not (binding := await endpoint.binding(hub)):
                raise Refusal(Code.FENCED)
            link = hub.bridge.links.get(endpoint.device)
            left = int((trio.current_effective_deadline() - trio.current_time()) * 1000)
            deadline = (link.now() if link else wall_ms()) + left - _ACK_MS
            request = DeliverWebhook(binding, deadline, posted.event, posted.delivery, msgspec.Raw(payload))
            ack = await hub.bridge.ask(endpoint.device, request, DeliveryAck)
            if ack.digest != request.digest:
                raise Refusal(Code.PROTOCOL)
            return ack
        except Refusal as refusal:
            log.info("webhook undelivered", delivery=posted.delivery, code=str(refusal.code), cause=refusal.message)
            raise Undelivered(refusal.code, remedy="Deliver it again later.") from None


def _authenticate(secret: bytes, body: bytearray, posted: Posted) -> None:
    expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
    if not hmac.compare_digest(posted.signature.encode(), expected.encode()):
        remedy = "Give the sender the secret that `gatepost webhook create` printed."
        raise Refusal(Code.BAD_SIGNATURE, "X-Hub-Signature-256 is missing, or is not this body's.", remedy)
    if not _EVENT.fullmatch(posted.event):
        raise Refusal(Code.INVALID_REQUEST, "X-GitHub-Event is missing, or is not the name of an event.")
    if not _DELIVERY.fullmatch(posted.delivery):
        raise Refusal(Code.INVALID_REQUEST, "X-GitHub-Delivery is missing, or is not a delivery's id.")


def _payload(body: bytearray, media_type: str, max_depth: int) -> bytes:
    """The delivery's JSON object, in the same bytes however it was spaced, escaped or wrapped."""
    if media_type == _FORM:
        fields = _PAYLOAD_FIELD.findall(body)
        if len(fields) != 1:
            raise Refusal(Code.INVALID_REQUEST, "The form must have one field `payload`.")
        # Unquoting 25 MB at once takes 2 GB.
        data = b"".join(map(unquote_to_bytes, _WHOLE_ESCAPES.findall(fields[0].replace(b"+", b" "))))
    elif media_type == "application/json":
        data = bytes(body)
    else:
        raise Refusal(Code.INVALID_REQUEST, f"The Content-Type must be application/json or {_FORM}.")
    if not isinstance(value := parse_json(data, max_depth), dict):
        raise Refusal(Code.INVALID_REQUEST, "The payload is not a JSON object.")
    return to_json(value)
