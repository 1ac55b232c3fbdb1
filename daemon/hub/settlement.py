"""Moves calls on from their admission. One statement changes the state, writes the fact and stores what is kept.

Receipts, deadlines, denials and reconciliations all come through here, and those that arrive together share a
commit. Moves are safe to repeat, so a batch is tried until the database takes it. Large results have a mailbox of
their own, where they delay only each other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import structlog

from gatepost.daemon.actors.mailbox import Mailbox, Promise
from gatepost.daemon.actors.supervisor import Backoff
from gatepost.protocol.calls import Artifact
from gatepost.protocol.codec import Json, to_json
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code
from gatepost.protocol.frames import Signed
from gatepost.protocol.states import Event, Evidence, State

from .database import DatabaseLost, load_queries
from .hub import Hub
from .outcomes import Outcome

SQL = load_queries(__file__)
log = structlog.get_logger()

_LARGE_BYTES = 64 * 1024


class Move(msgspec.Struct, omit_defaults=True):
    call: str
    event: Event
    evidence: Evidence
    code: Code | None = None
    message: str | None = None
    author: str | None = None
    note: str | None = None
    only_from: State | None = None

    # From a receipt
    masked: bool = False
    bodiless: bool = False
    """The device no longer holds the result, so this can only resolve a doubt."""
    device: str | None = None
    generation: int | None = None
    link: str | None = None
    authority_digest: str | None = None
    body_digest: str | None = None
    receipt_at: int | None = None
    signature_size: int | None = None
    receipt_size: int | None = None
    result_size: int | None = None
    artifacts: list[Json] | None = None

    @classmethod
    def close(cls, call: str, code: Code, message: str | None = None, author: str | None = None) -> Self:
        """Ends a call that still waits for approval."""
        return cls(call, Event.CLOSED, Evidence.HUB, code, message, author, only_from=State.AWAITING_APPROVAL)

    @classmethod
    def unsent(cls, call: str, code: Code, message: str | None = None) -> Self:
        """Ends an admitted call, if no link has claimed it."""
        return cls(call, Event.CLOSED, Evidence.HUB, code, message, only_from=State.IN_FLIGHT)

    @classmethod
    def interrupt(cls, call: str, message: str) -> Self:
        return cls(call, Event.INTERRUPTED, Evidence.HUB, Code.UNCERTAIN, message)


@dataclass(slots=True)
class Settle:
    move: Move
    done: Callable[[State | None], None] | None = None
    """Called after the commit with the call's state, or with None if the move was refused."""
    receipt: Signed | None = None
    result: Json | None = None
    kept_result: bytes | None = None
    artifacts: Sequence[Artifact] = ()


class Settlement:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.mailbox: Mailbox[Settle] = Mailbox(8192)
        self.large_mailbox: Mailbox[Settle] = Mailbox(16)

    async def send(self, settle: Settle) -> None:
        large = len(settle.kept_result or b"") > _LARGE_BYTES or settle.artifacts
        await (self.large_mailbox if large else self.mailbox).send(settle)

    async def apply(self, move: Move) -> State | None:
        """The call's new state, or None if its row does not allow the move."""
        moved = Promise[State | None]()
        return await self.mailbox.ask(Settle(move, moved.keep), moved)

    async def serve(self) -> None:
        async for batch in self.mailbox.batches():
            while batch:  # One statement can move a row only once.
                first = {settle.move.call: settle for settle in reversed(batch)}
                await self._settle(list(first.values())[::-1])
                batch = [settle for settle in batch if first[settle.move.call] is not settle]

    async def serve_large(self) -> None:
        async for batch in self.large_mailbox.batches(1):
            await self._settle(batch)

    async def _settle(self, batch: list[Settle]) -> None:
        pause = Backoff(cap=1)
        while True:
            try:
                rows = await self._commit(batch)
                break
            except DatabaseLost:
                await pause.sleep()
        hub = self._hub
        for settle in batch:
            move, state = settle.move, None
            if row := rows.get(move.call):
                _, name, write, kept, device, seconds, new = row[:7]
                state = State(name)
                if new:
                    hub.meter.count(name, move.code, write, seconds)
                hub.bridge.release(device, move.call)
                if kept:
                    hub.signals.fire(f"call:{move.call}")
                else:
                    result = None if state is State.UNCERTAIN else settle.result
                    code = Code.UNCERTAIN if state is State.UNCERTAIN and not move.code else move.code
                    hub.bridge.ended(Outcome(move.call, state, code, move.message, result, write, move.masked))
            elif settle.receipt:
                log.warning("receipt refused", call=move.call, device=move.device)
            if settle.done:
                settle.done(state)

    async def _commit(self, batch: list[Settle]) -> dict[str, tuple[Any, ...]]:
        blob = bytearray()
        for settle in batch:
            move = settle.move
            if settle.receipt:
                signature, payload = settle.receipt.signature, settle.receipt.payload
                move.receipt_at, move.signature_size, move.receipt_size = len(blob) + 1, len(signature), len(payload)
                blob += signature + payload
            if settle.kept_result is not None:
                move.result_size = len(settle.kept_result)
                blob += settle.kept_result
            spans = []
            for artifact in settle.artifacts:
                span = {"at": len(blob) + 1, "size": len(artifact.data), "sha256": digest_bytes(artifact.data)}
                spans.append({"name": artifact.name, "media_type": artifact.media_type, **span})
                blob += artifact.data
            move.artifacts = spans or None
        db = self._hub.db
        moves, calls = to_json([settle.move for settle in batch]), [settle.move.call for settle in batch]
        moved = await db.rows(SQL.move, moves=moves, calls=calls, blob=bytes(blob))
        rows = {row[0]: row for row in moved}
        if unmoved := [settle.move for settle in batch if settle.receipt and settle.move.call not in rows]:
            rows |= {row[0]: row for row in await db.rows(SQL.unmoved, moves=to_json(unmoved), calls=calls)}
        return rows
