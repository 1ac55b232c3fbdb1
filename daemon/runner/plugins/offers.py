"""Reads the tools that a provider offers, and compares them with those that its owner accepted."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

from gatepost.protocol.catalogue import Tool, Withheld
from gatepost.protocol.codec import MALFORMED, Json, Message, convert
from gatepost.protocol.contracts import Contract, read_contract
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import Label

from .peer import Guard, Unsent
from .records import Pin
from .session import Session


class Offer(Message, frozen=True):
    contract: Contract | None
    flaw: str = ""
    """Why there is no contract."""
    hinted: bool = False
    """It gives a `readOnlyHint`, true or false. The contract does not tell false from none."""


Offers = dict[str, Offer]


class _Page(msgspec.Struct, rename="camel"):
    tools: list[msgspec.Raw]
    next_cursor: str | None = None


class _Named(msgspec.Struct):
    name: Label


async def list_offers(session: Session, guard: Guard | None = None) -> Offers:
    """Raises `handshake_failed`, or `Unsent` if the provider has gone."""
    definitions: list[bytes] = []
    params: Json = {}
    room = session.settings.max_result_bytes
    cursors: set[str | None] = {None, ""}
    while True:
        answer = await session.ask("tools/list", params, guard)
        if not answer.result:
            if session.peer.closed:
                raise Unsent
            if answer.error and not session.has_tools:
                return {}
            raise Refusal(Code.HANDSHAKE_FAILED, f"It did not list its tools: {session.complaint(answer)}")
        if (room := room - len(answer.result)) < 0:
            raise Refusal(Code.HANDSHAKE_FAILED, "Its list of tools is past max_result_bytes.")
        try:
            page = msgspec.json.decode(answer.result, type=_Page)
        except MALFORMED as error:
            raise Refusal(Code.HANDSHAKE_FAILED, f"Its list of tools is malformed: {error}.") from None
        definitions += map(bytes, page.tools)
        if page.next_cursor in cursors:
            return await trio.to_thread.run_sync(_read_offers, session, definitions)  # Compiling schemas takes time.
        cursors.add(page.next_cursor)
        params = {"cursor": page.next_cursor}


def _read_offers(session: Session, definitions: list[bytes]) -> Offers:
    offers: Offers = {}
    for position, data in enumerate(definitions, 1):
        name = f"(tool {position})"
        with suppress(*MALFORMED, Refusal):
            name = convert(session.masker.mask({"name": msgspec.json.decode(data, type=_Named).name})[0], _Named).name
        try:
            definition = session.read(data, Json, Code.CONTRACT_INVALID)
            contract = read_contract(definition)
            offer = Offer(contract, hinted=(definition.get("annotations") or {}).get("readOnlyHint") is not None)
        except Refusal as refusal:
            offer = Offer(None, refusal.message)
        offers[name] = offer if offers.get(name, offer) == offer else Offer(None, "Two different tools have this name.")
    return offers


def compare(pins: Sequence[Pin], offers: Offers | None) -> tuple[Tool, ...]:
    """The catalogue's tools. `offers` is None until a provider has been asked."""
    pinned = {pin.contract.name: pin for pin in pins}
    tools = []
    for name in sorted({*pinned, *(offers or ())}):
        pin = pinned.get(name)
        withheld = None if offers is None else _objection(pin, offers.get(name))
        tools.append(Tool(name, pin.contract if pin else None, bool(pin and pin.marked_read), withheld))
    return tuple(tools)


def accept(pins: Sequence[Pin], offers: Offers) -> tuple[Pin, ...]:
    """Pins every valid offer. A read mark lasts as long as its contract."""
    kept = {pin.contract.name: pin for pin in pins if not _objection(pin, offers.get(pin.contract.name))}
    return tuple(kept.get(name) or Pin(offer.contract) for name, offer in sorted(offers.items()) if offer.contract)


def _objection(pin: Pin | None, offer: Offer | None) -> Withheld | None:
    if offer is None:
        return Withheld(Code.CONTRACT_CHANGED, "The plugin no longer offers it.")
    if offer.contract is None:
        return Withheld(Code.CONTRACT_INVALID, offer.flaw)
    if pin is None:
        return Withheld(Code.CONTRACT_CHANGED, "It is new.", offer.contract)
    if pin.contract != offer.contract:
        return Withheld(Code.CONTRACT_CHANGED, "It has changed since it was accepted.", offer.contract)
    if pin.marked_read and offer.hinted:
        return Withheld(Code.CONTRACT_CHANGED, "It was marked a read, and now says that it writes.", offer.contract)
    return None
