"""Checks a device's report of a call, and turns it into the move that settles it."""

from typing import TYPE_CHECKING

import msgspec

from gatepost.capabilities.keys import Purpose, open_signed
from gatepost.protocol.calls import Receipt
from gatepost.protocol.codec import Json, parse_json
from gatepost.protocol.contracts import Contract
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Ack, Report
from gatepost.protocol.orders import read
from gatepost.protocol.results import check_shape, check_size, check_success, reference
from gatepost.protocol.states import REPORTED, Event, Evidence, State

from .database import load_queries
from .drafts import printable
from .hub import Hub
from .settlement import Move, Settle, log

if TYPE_CHECKING:
    from .link import Link

SQL = load_queries(__file__)

_RAN = (Event.SUCCEEDED, Event.FAILED)


async def take_report(hub: Hub, link: "Link", report: Report) -> None:
    """Queues the settlement. The device gets its `Ack` once that is durable, or at once if the receipt is refused."""
    try:
        receipt = _verified(hub, link, report)
    except Refusal as refusal:
        named = read(Receipt, report.receipt.payload)
        log.warning("receipt refused", call=named.call, device=link.device.id, cause=refusal.message)
        link.wire.post(Ack(named.call, named.outcome, Code.RECEIPT_REFUSED))
        return

    def acknowledge(state: State | None) -> None:
        link.wire.post(Ack(receipt.call, receipt.outcome, None if state else Code.RECEIPT_REFUSED))

    move = Move(receipt.call, receipt.outcome, Evidence.JOURNAL, receipt.code, receipt.message, masked=receipt.masked)
    move.device, move.generation, move.link = receipt.device, receipt.generation, receipt.link
    if receipt.subject:
        move.authority_digest, move.body_digest = digest_of(receipt.subject.authority), receipt.subject.body_digest
    settle = Settle(move, acknowledge, report.receipt)
    if report.result is None:
        move.bodiless = receipt.result_digest is not None
    else:
        kept, contract = await _context(hub, link, receipt)
        try:
            settle.result = _checked_result(hub, receipt, report, contract)
            settle.kept_result = report.result if kept else None
            settle.artifacts = report.artifacts if receipt.outcome is Event.SUCCEEDED else ()
        except Refusal as refusal:
            move.event, move.code, move.message = Event.FAILED, refusal.code, printable(refusal.message, 1000)
    await hub.settlement.send(settle)


def _verified(hub: Hub, link: "Link", report: Report) -> Receipt:
    receipt = open_signed(Receipt, report.receipt, link.public_key, Purpose.RECEIPT, hub.settings.channel)
    if (receipt.device, receipt.generation) != (link.device.id, link.device.generation):
        raise Refusal(Code.RECEIPT_REFUSED, "It names another device or generation.")
    if receipt.outcome not in REPORTED or (receipt.outcome is Event.SUCCEEDED) != (receipt.code is None):
        raise Refusal(Code.RECEIPT_REFUSED, "Its outcome and code do not go together.")
    if (receipt.outcome in _RAN and not receipt.subject) or (receipt.code is None and not receipt.result_digest):
        raise Refusal(Code.RECEIPT_REFUSED, "It does not say what ran, or with what result.")
    if report.result is not None and (
        receipt.result_digest != digest_bytes(report.result, report.salt.encode())
        or receipt.artifacts != tuple(map(reference, report.artifacts))
    ):
        raise Refusal(Code.RECEIPT_REFUSED, "It does not cover the result or artifacts that came with it.")
    return receipt


async def _context(hub: Hub, link: "Link", receipt: Receipt) -> tuple[bool, Contract | None]:
    """Whether the call's result is kept, and the contract that it was admitted under."""
    if sent := link.sent.get(receipt.call):
        return sent.kept, sent.contract
    digest = receipt.subject and receipt.subject.authority.tool.contract
    kept, contract = await hub.db.row(SQL.context, call=receipt.call, contract=digest and printable(digest, 64)) or (
        False,
        None,
    )
    return kept, contract and msgspec.json.decode(contract, type=Contract)


def _checked_result(hub: Hub, receipt: Receipt, report: Report, contract: Contract | None) -> Json:
    assert report.result is not None
    check_size(len(report.result) + sum(ref.size for ref in receipt.artifacts), hub.settings.max_result_bytes)
    try:
        value = parse_json(report.result, hub.settings.max_json_depth)
    except Refusal as refusal:
        raise Refusal(Code.RESULT_INVALID, f"The tool did run, but its result is unusable. {refusal.message}") from None
    result = check_shape(value)
    if receipt.outcome is Event.SUCCEEDED and contract:
        check_success(contract, result, report.artifacts)
    return result
