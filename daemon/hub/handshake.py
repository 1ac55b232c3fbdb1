"""The routes by which a device enrols, proves its key, and opens its link."""

from collections.abc import Awaitable, Callable
from secrets import token_hex
from typing import Any

from gatepost.capabilities.keys import Purpose
from gatepost.capabilities.pairing import Introduction
from gatepost.capabilities.rotation import KEYS_PATH, FetchKeys
from gatepost.capabilities.tickets import (
    TICKET_MS,
    Challenge,
    Hello,
    LeaseProof,
    LeaseRequest,
    LinkTicket,
    check_fresh,
    verify_proof,
)
from gatepost.daemon.clock import steady_ms, wall_ms
from gatepost.daemon.wire import Wire
from gatepost.protocol.codec import from_text, to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import CHALLENGE_PATH, ENROL_PATH, LEASE_PATH, Signed
from gatepost.protocol.orders import read

from .asgi import Receive, Scope, Send, header, read_body, respond
from .authority import Device
from .cluster.key_spread import fetch_keys
from .devices import device_key, enrol
from .hub import Hub
from .link import Link
from .nonces import spend

_BODY_BYTES = 16 * 1024
_NONCE_SECONDS = 4 * TICKET_MS / 1000


async def challenge(hub: Hub, hello: Hello) -> Signed:
    return hub.keys.signer.sign(Purpose.CHALLENGE, Challenge(hello.device, token_hex(16), wall_ms()))


async def lease(hub: Hub, request: LeaseRequest) -> Signed:
    """Trades an answered challenge for a link ticket."""
    now = wall_ms()
    asked = hub.keys.trust(hub.url).open(Challenge, request.challenge, Purpose.CHALLENGE, now)
    _check_age(hub, asked.issued_at, now, "challenge")
    # The generation only picks the key. A revoked device must prove its old one to learn that it is revoked.
    generation = read(LeaseProof, request.proof.payload).generation
    key = await device_key(hub, asked.device, generation)
    channel = hub.settings.channel
    proof = verify_proof(request.proof, key, channel, device=asked.device, generation=generation, challenge=asked.nonce)
    await _standing(hub, proof, asked.nonce)
    return hub.keys.signer.sign(Purpose.LINK_TICKET, LinkTicket(proof, token_hex(16), now))


ROUTES: dict[str, tuple[type[Any], Callable[[Hub, Any], Awaitable[object]]]] = {
    ENROL_PATH: (Introduction, enrol),
    CHALLENGE_PATH: (Hello, challenge),
    LEASE_PATH: (LeaseRequest, lease),
    KEYS_PATH: (FetchKeys, fetch_keys),
}


async def serve_handshake(hub: Hub, scope: Scope, receive: Receive, send: Send) -> None:
    kind, handler = ROUTES[scope["path"]]
    request = read(kind, await read_body(scope, receive, _BODY_BYTES, "a handshake may be"))
    await respond(send, 200, to_json(await handler(hub, request)))


async def open_link(hub: Hub, signed: Signed, wire: Wire) -> Link:
    """Spends a link ticket."""
    now = wall_ms()
    ticket = hub.keys.trust(hub.url).open(LinkTicket, signed, Purpose.LINK_TICKET, now)
    _check_age(hub, ticket.issued_at, now, "link ticket")
    device = await _standing(hub, ticket.proof, ticket.link)
    return Link(hub, device, await device_key(hub, device.id, device.generation), ticket, wire)


async def serve_link(hub: Hub, scope: Scope, receive: Receive, send: Send) -> None:
    async def send_message(data: bytes) -> None:
        await send({"type": "websocket.send", "bytes": data})

    async def receive_message() -> bytes:
        message = await receive()
        if message["type"] != "websocket.receive":
            raise Refusal(Code.TRANSPORT, "The connection closed.")
        return bytes(message.get("bytes") or b"")  # Text is no batch of frames, and is refused as one.

    await receive()
    ticket = read(Signed, from_text((header(scope, b"authorization") or "").removeprefix("Bearer ")))
    link = await open_link(hub, ticket, Wire(send_message, receive_message, hub.settings.max_frame_bytes))
    await send({"type": "websocket.accept"})
    await link.serve()


def _check_age(hub: Hub, issued_at: int, now: int, what: str) -> None:
    """A restore forgets which nonces were spent, and no pod runs through one."""
    check_fresh(issued_at, now, what)
    if now - issued_at > steady_ms() - hub.started:
        raise Refusal(Code.EXPIRED, f"The {what} was issued before this hub started.")


async def _standing(hub: Hub, proof: LeaseProof, nonce: str) -> Device:
    device = (await hub.authorities.load(proof.device)).device
    if device.revoked or device.generation != proof.generation:
        raise Refusal(Code.DEVICE_REVOKED)
    if device.suspended:
        remedy = "Its owner must run `gatepost confirm device NAME` on the hub's host."
        raise Refusal(Code.LEASE_FAILED, "The device is suspended since a restore.", remedy)
    if not await spend(hub.db, nonce, _NONCE_SECONDS):
        raise Refusal(Code.LEASE_FAILED, "The challenge or ticket was already used.")
    return device
