"""An MCP server in memory, behind the runner's real supervisor, session and JSON-RPC peer. It keeps a ledger."""

import random
from contextlib import asynccontextmanager

import trio

from gatepost.daemon.runner.plugins.peer import Peer
from gatepost.daemon.runner.plugins.records import Pin, Record, new_id
from gatepost.daemon.runner.sandbox import Command, Grants
from gatepost.protocol import mcp
from gatepost.protocol.codec import to_json
from gatepost.protocol.contracts import read_contract
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import EMIT_EVENT
from tests.simulation.determinism import latency, now
from tests.simulation.history import Effect

TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": read},
        "_meta": {"gatepost": more},
    }
    for name, read, more in [
        ("read", True, {}),
        ("write", False, {}),
        ("traced_write", False, {"reconcile": "look"}),
        ("look", True, {"reconciler": True}),
    ]
]


def new_record():
    pins = tuple(Pin(read_contract(tool)) for tool in TOOLS)
    command, grants = Command("/simulated"), Grants(sandboxed=False)
    return Record(
        new_id(), "fx", new_id(), new_id(), "1", command, grants=grants, concurrency=2, era="legacy", pins=pins
    )


@asynccontextmanager
async def launch(process, session, secrets):
    await trio.sleep(random.uniform(0, 0.2))
    async with trio.open_nursery() as nursery:
        session.peer = process.provider = peer = _Provider(session, nursery, process)
        try:
            yield nursery
        finally:
            peer.close()
        nursery.cancel_scope.cancel()


class _Provider(Peer):
    def __init__(self, session, nursery, process):
        super().__init__(session, nursery, 1 << 20)
        self._process, self._history = process, process.world.history

    async def emit(self, event):
        await self._listener.asked(EMIT_EVENT, to_json({"id": event, "type": "t", "conversation": "c", "payload": {}}))
        if self._process.alive:
            self._history.events.append((self._process.device.name, event))

    async def _transmit(self, exchange, message, headers):
        if exchange.guard:
            exchange.guard()
        exchange.sent, params = True, message["params"]
        if message["method"] == "initialize":
            self._answer(exchange, {"protocolVersion": mcp.LEGACY[0], "capabilities": {"tools": {}}})
        elif message["method"] == "tools/list":
            self._answer(exchange, {"tools": TOOLS})
        elif params["name"] == "look":
            found = any(effect.key == params["arguments"]["idempotencyKey"] for effect in self._history.effects)
            self._answer(
                exchange, {"content": [], "structuredContent": {"outcome": "succeeded" if found else "unknown"}}
            )
        else:
            self._call(exchange, params)

    def _call(self, exchange, params):
        process, context, arguments = self._process, params["_meta"]["gatepost"], params["arguments"]
        fault = process.meet("provider call") if params["name"] != "read" and process.alive else None
        process.suffer({fault}, "before")
        if process.alive and fault != "exit before":
            self._history.effects.append(
                Effect(context.call, process.device.name, arguments, now(), context.idempotency_key)
            )
        process.suffer({fault}, "after")
        self._nursery.start_soon(self._finish, exchange, arguments, fault or "")

    async def _finish(self, exchange, arguments, fault):
        await latency()
        if fault.startswith("exit"):
            self.close()
            raise Refusal(Code.PROVIDER_EXITED)
        late = self._process.world.settings.call_deadline + random.choice([0, random.uniform(0, 4)])
        await trio.sleep(late if fault == "late" else arguments.get("seconds", 0))
        self._answer(exchange, {"content": [], "structuredContent": arguments})

    def _answer(self, exchange, result):
        self._receive(to_json(mcp.answer(exchange.id, result)))

    async def _tell(self, message):
        await latency()

    def _cancel(self, request_id):
        """It finishes whatever it has begun."""
