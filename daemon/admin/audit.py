"""Checks an exported call against its device's signatures, with public keys alone."""

from gatepost.capabilities.keys import Purpose, open_signed
from gatepost.protocol.calls import LISTING, Receipt
from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed
from gatepost.protocol.requests.history import CallRecord, Fact, SignedReceipt
from gatepost.protocol.states import NEXT, OPEN, REPORTED, Event, Evidence, State

_ONLY_A_DEVICE_SAYS = REPORTED - {Event.INTERRUPTED}
_UNUSABLE = (Code.RESULT_INVALID, Code.RESULT_TOO_LARGE)


def check_record(record: CallRecord) -> int:
    """The number of its receipts. Raises a refusal unless they verify, and the record says what they say."""
    for fact in record.timeline:
        if fact.receipt:
            _check_fact(record, fact, _open(record, fact.receipt))
        elif fact.evidence is Evidence.JOURNAL or fact.event in _ONLY_A_DEVICE_SAYS:
            raise _mismatch(f"Its timeline says {fact.event}, with no receipt.")
    _check_timeline(record)
    return sum(fact.receipt is not None for fact in record.timeline)


def _open(record: CallRecord, receipt: SignedReceipt) -> Receipt:
    try:
        key, signature = bytes.fromhex(record.public_key), bytes.fromhex(receipt.signature)
    except ValueError:
        raise Refusal(Code.BAD_SIGNATURE, "Its key or signature is not hex.") from None
    return open_signed(Receipt, Signed("", receipt.payload.encode(), signature), key, Purpose.RECEIPT, record.channel)


def _check_fact(record: CallRecord, fact: Fact, receipt: Receipt) -> None:
    if (receipt.call, receipt.device, receipt.generation) != (record.id, record.device_id, record.generation):
        raise _mismatch("Its receipt is for another call or device.")
    if receipt.subject:
        tool = receipt.subject.authority.tool
        name = f"{tool.plugin} tools.list" if tool.tool == LISTING else exposed_name(tool.tool, tool.plugin)
        if name != record.tool:
            raise _mismatch(f"Its receipt is for the tool {name}.")
    result_refused = receipt.result_digest and fact.event is Event.FAILED and fact.code in _UNUSABLE
    if (fact.event, fact.code) != (receipt.outcome, receipt.code) and not result_refused:
        raise _mismatch(f"Its timeline says {fact.event}, but its receipt says {receipt.outcome}.")


def _check_timeline(record: CallRecord) -> None:
    if not record.timeline:
        if record.state not in (*OPEN, State.FAILED_BEFORE_DISPATCH):
            raise _mismatch(f"It is {record.state}, with no timeline.")
        return
    state = State.AWAITING_APPROVAL if record.timeline[0].event is Event.APPROVED else State.IN_FLIGHT
    for fact in record.timeline:
        if NEXT.get((state, fact.event)) is not fact.state:
            raise _mismatch(f"Its timeline cannot go from {state} to {fact.state} by {fact.event}.")
        state = fact.state
    if (state, record.timeline[-1].code) != (record.state, record.code):
        raise _mismatch(f"Its state and code are not those that its timeline ends with ({state}).")


def _mismatch(message: str) -> Refusal:
    return Refusal(Code.RECEIPT_REFUSED, message)
