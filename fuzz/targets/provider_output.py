"""What a provider writes: split into lines, read as a tool's definition, and followed as a result to each client."""

from contextlib import suppress
from types import SimpleNamespace

from gatepost.daemon.hub.outcomes import Outcome
from gatepost.daemon.runner.masking import Masker
from gatepost.daemon.runner.plugins.lines import Lines, Stub
from gatepost.daemon.runner.plugins.peer import Answer
from gatepost.daemon.runner.plugins.records import Record
from gatepost.daemon.runner.plugins.replies import Underway, reply_to
from gatepost.daemon.settings import Settings
from gatepost.protocol import mcp
from gatepost.protocol.codec import parse_json, to_json
from gatepost.protocol.contracts import Contract, read_contract
from gatepost.protocol.errors import Refusal
from gatepost.protocol.mcp_shapes import check_answerable, legacy_result, legacy_tool, modern_result
from gatepost.protocol.orders import read
from gatepost.protocol.schemas import mismatch
from gatepost.protocol.states import NEXT, REPORTED, State

from ..samples import CONTRACT, DEFINITION, ID

_SECRET = "a-vaulted-secret"
_RECORD, _MASKER = Record(ID, "notes", ID, ID, "1"), Masker([_SECRET])
_HUB = SimpleNamespace(keys=SimpleNamespace(seal=lambda purpose, data: data))
_CONTENT = [{"type": "text", "text": _SECRET}, {"type": "resource_link", "uri": "file:///a", "name": "a"}]

SEEDS = [
    to_json(value)
    for value in (
        DEFINITION,
        {"content": _CONTENT, "structuredContent": {"shot": False}, "_meta": {"gatepost": {"artifacts": []}}},
        {"content": _CONTENT, "isError": True, "_meta": {"gatepost": {"executionState": "not_started"}}},
        {"resultType": "input_required", "inputRequests": {"q": {"method": "elicitation/create"}}, "requestState": "s"},
        {"code": -32602, "message": "Permission denied", "data": [_SECRET]},
        mcp.answer(7, {"content": _CONTENT}),
    )
]


def check(data):
    lines = Lines(64)
    for line in lines.feed(data[:40]) + lines.feed(data[40:] + b"\n"):
        assert isinstance(line, Stub) or len(line) <= 64
        (line if isinstance(line, Stub) else Stub.of(line)).identify()

    with suppress(Refusal):
        contract = read_contract(parse_json(data))
        try:
            read(Contract, to_json(contract))
        except Refusal as refusal:
            raise AssertionError("The hub would refuse this device's whole catalogue.") from refusal
        legacy_tool(contract.definition("notes__save"))
        mismatch(bytes(contract.input_schema), {"path": "/a", "n": [1]})

    for answer in Answer(result=data), Answer(error=data):
        reply = reply_to(answer, Underway(ID, CONTRACT, None), _RECORD, _MASKER, Settings())
        assert reply.outcome in REPORTED and _SECRET not in repr(reply)
        result = reply.result and parse_json(reply.result)
        shown = Outcome(ID, NEXT[State.IN_FLIGHT, reply.outcome], reply.code, reply.message, result).tool_result(_HUB)
        to_json([modern_result(shown), *(legacy_result(shown, version) for version in mcp.LEGACY)])
        check_answerable(shown, {"elicitation": {}, "sampling": {}, "roots": {}})
