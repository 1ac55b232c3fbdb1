"""One message of the link, read as either end reads it."""

from contextlib import suppress

from gatepost.daemon.wire import Wire
from gatepost.protocol import frames
from gatepost.protocol.calls import Artifact, Receipt, Subject
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order, read
from gatepost.protocol.states import Event

from ..samples import AUTHORITY, CALL, CONNECTION, ID

_RECEIPT = to_json(Receipt(ID, 1, ID, ID, Event.SUCCEEDED, 1, Subject(AUTHORITY, ID), result_digest=ID))
_WHOLE = frames.FRAME.encode(CALL)
_REQUESTS = {kind.__name__: kind for kind in (frames.PublishCatalogue, frames.RaiseFence, frames.OwnerCommand)}

SEEDS = [
    frames.BATCH.encode(batch)
    for batch in (
        [CALL, frames.Cancel(ID), frames.Inquiry(ID, ID), frames.Ack(ID, Event.FAILED, Code.RECEIPT_REFUSED)],
        [frames.Report(frames.Signed(ID, _RECEIPT, b"s"), "salt", b"{}", (Artifact("a", "text/plain", b"x"),))],
        [frames.Progress(ID, 1.5, 2.0, "going"), frames.Goodbye(Refusal(Code.TRANSPORT).problem)],
        [frames.Ask(1, Order.of(frames.PublishCatalogue((CONNECTION,)))), frames.Answer(1, b"null")],
        [frames.Ask(2, Order.of(frames.RaiseFence(1, {ID: 2}, (ID,))))],
        [frames.Chunk(1, len(_WHOLE), _WHOLE)],
    )
]


def check(data):
    wire, batch = Wire(None, None, 1 << 20), frames.BATCH.decode(data)
    for piece in batch:
        frame = wire._join(piece, 0)[0] if isinstance(piece, frames.Chunk) else piece
        with suppress(Refusal):
            if isinstance(frame, frames.Report):
                read(Receipt, frame.receipt.payload)
            if isinstance(frame, frames.Ask) and frame.order.operation in _REQUESTS:
                read(_REQUESTS[frame.order.operation], frame.order.body)
    again = frames.BATCH.encode(batch)
    assert frames.BATCH.encode(frames.BATCH.decode(again)) == again
