"""The lease's messages, and link and gesture tickets. Times are hub time, in milliseconds since 1970."""

from gatepost.protocol import VERSION
from gatepost.protocol.catalogue import Id, Revision
from gatepost.protocol.codec import Message
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.orders import Order
from gatepost.protocol.provider import Label

from .keys import Purpose, open_signed

TICKET_MS = 15_000


class Hello(Message, frozen=True):
    device: Id


class Challenge(Message, frozen=True):
    device: Id
    nonce: Id
    issued_at: int


class LeaseProof(Message, frozen=True):
    device: Id
    generation: Revision
    channel: str
    app_version: Label
    catalogue: Id
    challenge: Id
    nonce: Id
    """The runner's own challenge, which the hub's grant repeats."""


class LeaseRequest(Message, frozen=True):
    challenge: Signed
    proof: Signed


class LinkTicket(Message, frozen=True):
    proof: LeaseProof
    link: Id
    issued_at: int


class LeaseGrant(Message, frozen=True):
    link: Id
    nonce: Id
    issued_at: int
    lasts: int
    challenge: Id
    """For the next renewal."""


class GestureTicket(Message, frozen=True):
    """The device's account asked for this exact order, on this link."""

    link: Id
    nonce: Id
    order: Id
    user: Label
    issued_at: int


def order_digest(order: Order) -> str:
    return digest_bytes(order.body, f"{order.operation}\0".encode())


def check_fresh(issued_at: int, now: int, what: str) -> None:
    if abs(now - issued_at) >= TICKET_MS:
        raise Refusal(Code.EXPIRED, f"The {what} has expired.")


def verify_proof(
    signed: Signed, device_key: bytes, channel: str, *, device: str, generation: int, challenge: str
) -> LeaseProof:
    try:
        proof = open_signed(LeaseProof, signed, device_key, Purpose.LEASE_PROOF, channel)
    except Refusal as refusal:
        raise Refusal(Code.LEASE_FAILED, refusal.message) from None
    if (proof.device, proof.challenge) != (device, challenge):
        raise Refusal(Code.LEASE_FAILED, "The proof answers another challenge.")
    if proof.generation != generation:
        raise Refusal(Code.LEASE_FAILED, f"The device is at generation {generation}, not {proof.generation}.")
    if proof.channel != channel:
        raise Refusal(Code.LEASE_FAILED, f"The hub serves the channel {channel}.")
    if proof.app_version.split(".")[0] != VERSION.split(".")[0]:
        raise Refusal(Code.LEASE_FAILED, f"The hub runs {VERSION}, another major version.", "Upgrade the older one.")
    return proof


def verify_gesture(signed: Signed, device_key: bytes, channel: str, link: str, order: Order, now: int) -> GestureTicket:
    ticket = open_signed(GestureTicket, signed, device_key, Purpose.GESTURE, channel)
    if ticket.link != link or ticket.order != order_digest(order):
        raise Refusal(Code.NOT_PERMITTED, "The gesture ticket is for another action or link.")
    check_fresh(ticket.issued_at, now, "gesture ticket")
    return ticket
