"""Sends letters to other pods and takes theirs, over Redis pub/sub. Each pod subscribes to a channel of its own."""

import logging
import math
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any
from urllib.parse import urlsplit

import anyio
import coredis
import structlog
import trio
from coredis.exceptions import RedisError
from coredis.retry import NoRetryPolicy

from gatepost.daemon.clock import wall_ms
from gatepost.protocol.errors import Code, Refusal

from ..hub import Hub
from .letters import LETTER, Letter
from .packets import PACKET_MS, Peer, Posted, seal, unseal

log = structlog.get_logger()

_ANSWER_SECONDS = 5
_SILENCE_MS = 10_000
_QUEUED_FRAMES = 8
_LOST = (RedisError, OSError, anyio.ClosedResourceError, anyio.BrokenResourceError, anyio.EndOfStream)


class Exchange:
    def __init__(self, hub: Hub, url: str, deliver: Callable[[str, Letter], None]) -> None:
        self._hub, self._url, self._deliver = hub, checked_url(url), deliver
        self._peers: dict[str, Peer] = {}
        self._serials = count(1)
        self._sending: list[Posted] = []
        self._writer = trio.lowlevel.ParkingLot()
        self._refused = 0
        self.up = False
        self.tried = trio.Event()
        """The first attempt to reach Redis has succeeded or failed."""
        logging.getLogger("coredis").disabled = True  # It logs a traceback for each error that it also raises.

    def post(self, pod: str, letter: Letter, on_lost: Callable[[], None] | None = None) -> None:
        """At most once. `on_lost` is called if the letter is known not to have gone through."""
        posted, peer = Posted(LETTER.encode(letter), on_lost), self._peer(pod)
        if self.up and peer.queued_bytes < _QUEUED_FRAMES * self._hub.settings.max_frame_bytes:
            peer.post(posted)
            self._writer.unpark()
        else:
            _lose([posted])

    @property
    def busy(self) -> bool:
        return bool(self._sending) or any(peer.queued_bytes for peer in self._peers.values())

    def receiving(self, within_ms: int) -> bool:
        """Whether a long letter has lately been arriving."""
        return any(peer.part_at > wall_ms() - within_ms for peer in self._peers.values())

    async def serve(self) -> None:
        """Ends with a refusal when Redis is lost. Nothing that was waiting is kept for its return."""
        cause: BaseException = TimeoutError("It does not answer.")
        try:
            with trio.move_on_after(_ANSWER_SECONDS) as connecting:
                await self._hold(connecting)
        except* _LOST as group:  # The client can raise these when it is cancelled too, which is no failure.
            cause = group
        finally:
            self.up = False
            self.tried.set()
            _lose(self._sending)
            self._sending = []
            for peer in list(self._peers.values()):
                _lose(peer.abandon())
        await trio.lowlevel.checkpoint()
        raise Refusal(Code.TRANSPORT, f"Redis cannot be used: {_why(cause) or 'The connection ended.'}")

    async def _hold(self, connecting: trio.CancelScope) -> None:
        async with (
            _client(self._url) as client,
            client.pubsub(
                channels=[channel_of(self._hub.pod)],
                ignore_subscribe_messages=True,
                retry_policy=NoRetryPolicy(),
                subscription_timeout=_ANSWER_SECONDS,
                max_idle_seconds=2,
            ) as subscription,
            trio.open_nursery() as nursery,
        ):
            self.up, connecting.deadline = True, math.inf
            self.tried.set()
            log.info("redis connected", pod=self._hub.pod)
            nursery.start_soon(self._write, client)
            nursery.start_soon(self._tidy)
            async for message in subscription:
                self._read(message["data"])

    def _peer(self, pod: str) -> Peer:
        return self._peers.get(pod) or self._peers.setdefault(pod, Peer(self._hub.pod, pod, wall_ms()))

    def _read(self, sealed: Any) -> None:
        try:
            packet = unseal(self._hub.keys, sealed, self._hub.pod, now := wall_ms())
            peer = self._peer(packet.sender)
            letters = [LETTER.decode(data) for data in peer.unpack(packet, now)]
        except Refusal as refusal:
            self._refused += 1
            if self._refused <= 10:
                log.warning("packet refused", code=str(refusal.code), cause=refusal.message)
            return
        if peer.ready:
            self._writer.unpark()
        for letter in letters:
            self._deliver(packet.sender, letter)

    async def _write(self, client: "coredis.Redis[bytes]") -> None:
        while True:
            if not (ready := [(pod, peer) for pod, peer in self._peers.items() if peer.ready]):
                await self._writer.park()
            for pod, peer in ready:
                packet, self._sending = peer.pack(next(self._serials), wall_ms())
                if not await client.publish(channel_of(pod), seal(self._hub.keys, packet)):
                    _lose([*self._sending, *peer.abandon()])
                self._sending = []

    async def _tidy(self) -> None:
        while True:
            await trio.sleep(1)
            self._refused = 0
            for pod, peer in list(self._peers.items()):
                now = wall_ms()
                if peer.blocked and now - peer.sent_at > _SILENCE_MS:
                    _lose(peer.abandon())
                elif now - max(peer.sent_at, peer.heard_at) > 6 * PACKET_MS and not peer.queued_bytes:
                    del self._peers[pod]  # Its packets have all expired, so none can be repeated.


def channel_of(pod: str) -> str:
    return f"gatepost:{pod}"


def _lose(letters: Iterable[Posted]) -> None:
    for posted in letters:
        if posted.on_lost:
            posted.on_lost()


def _why(error: BaseException) -> str:
    """The client says only that it cannot connect. The reason, such as a bad certificate, is in that error's cause."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return ": ".join(filter(None, (str(error), _why(error.__cause__) if error.__cause__ else "")))


def _client(url: str) -> "coredis.Redis[bytes]":
    return coredis.Redis.from_url(
        url, decode_components=True, retry_policy=NoRetryPolicy(), stream_timeout=_ANSWER_SECONDS
    )


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.path if parts.scheme == "unix" else parts.hostname and parts.port != 0
        if parts.scheme == "rediss" and "ssl_check_hostname" not in parts.query:
            url += f"{'&' if parts.query else '?'}ssl_check_hostname=true"
        if sound and parts.scheme in ("redis", "rediss", "unix") and "@" not in parts.path + parts.fragment:
            _client(url)
            return url
    except (ValueError, TypeError, KeyError, OSError):
        pass  # The error could quote a password.
    raise Refusal(
        Code.SETTING_INVALID,
        "The Redis URL is malformed.",
        "Write it as redis://:PASSWORD@HOST:PORT, rediss://… or unix:///PATH, with the password percent-encoded.",
    )
