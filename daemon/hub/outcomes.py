"""How a caller learns what became of its call, and how that is put to a model."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import msgspec
import trio

from gatepost.daemon.actors.mailbox import Promise
from gatepost.protocol.codec import Json, parse_json
from gatepost.protocol.errors import Code, Refusal, Retry
from gatepost.protocol.frames import Progress
from gatepost.protocol.provider import META_KEY
from gatepost.protocol.results import needs_input
from gatepost.protocol.states import OPEN, State, retry_class

from .database import DatabaseLost, Executor, load_queries
from .drafts import CallRequest, Draft
from .hub import Hub
from .rounds import carry, round_scope

SQL = load_queries(__file__)

STORED_DEPTH = 300  # Checked against max_json_depth when it was settled.
_TICK_SECONDS = 5
_GRACE_SECONDS = 10
_SUCCESSES = (State.SUCCEEDED, State.RECONCILED_SUCCEEDED)


@dataclass(slots=True)
class Outcome:
    call: str | None
    state: State
    code: Code | None = None
    message: str | None = None
    result: Json | None = None
    write: bool = False
    masked: bool = False
    remedy: str | None = None
    repeat: str | None = None
    """For a repeat that ran nothing, what to tell its caller."""
    round_scope: str = ""
    typed: bool = False
    """The tool has an output schema, so clients reject a success that has no result."""

    @classmethod
    def refused(cls, refusal: Refusal, call: str | None = None) -> Self:
        return cls(call, State.FAILED_BEFORE_DISPATCH, refusal.code, refusal.message, remedy=refusal.remedy)

    @property
    def retry(self) -> Retry:
        return retry_class(self.state, self.code, self.write)

    def tool_result(self, hub: Hub) -> Json:
        """The MCP result. Anything but success is an error, whose text says what to do next."""
        result = dict(self.result or {})
        meta = result["_meta"] = dict(result.get("_meta") or {})
        ours: Json = {"call": self.call, "state": self.state, "code": self.code, "retry": self.retry}
        if (theirs := meta.get(META_KEY)) and self.state in _SUCCESSES and theirs.get("artifacts"):
            ours["artifacts"] = theirs["artifacts"]
        if self.masked:
            ours["masked"] = True
        if self.repeat:
            ours["repeat"] = True
        meta[META_KEY] = ours
        if self.call and self.state in _SUCCESSES and needs_input(result):
            result["requestState"] = carry(hub, self.call, result.get("requestState"), self.round_scope)
            return result
        notes = [note for note in (self._advice(), self.repeat) if note]
        result["content"] = [*result.get("content", ()), *({"type": "text", "text": note} for note in notes)]
        if self.state not in _SUCCESSES or (self.result is None and self.typed):
            result["isError"] = True
        return result

    def _advice(self) -> str | None:
        code = self.code
        if self.result is not None and (self.state in _SUCCESSES or code is Code.TOOL_ERROR):
            return None
        if self.state in _SUCCESSES:
            advice = " Do not repeat it." if self.write else ""
            text = f"The call did run and succeeded, but its result is not available.{advice}"
        elif self.state is State.IN_FLIGHT:
            text = "The call is running. Repeat this exact call to collect the result. It will not run twice."
        elif self.state is State.UNCERTAIN:
            remedy = Code.UNCERTAIN.remedy if self.write else "It only reads, so a retry is safe."
            text = f"{self.message or ''} {Code.UNCERTAIN.meaning} {remedy}".lstrip()
        elif code is None:
            text = "The call was in doubt, and has since been found to have had no effect. It can be made again."
        else:
            text = f"{self.message or code.meaning} {self.remedy or code.remedy}"
        return f"{code or self.state}: {text}" + (f" (call {self.call})" if self.call else "")


class Pending:
    """An admitted call, as its caller holds it."""

    __slots__ = (
        "authority",
        "ended",
        "id",
        "kept",
        "refusal",
        "repeat",
        "request",
        "seconds",
        "state",
        "typed",
        "write",
    )

    def __init__(self, draft: Draft, request: CallRequest | None) -> None:
        row = draft.row
        self.id, self.write, self.kept, self.seconds = row.id, row.write, row.kept, row.seconds
        self.authority = row.authority_digest
        self.typed = bool(draft.dispatch and draft.dispatch.contract and draft.dispatch.contract.checks_output)
        self.request = request
        self.repeat = False
        self.ended: Promise[Outcome] = Promise()

    def admitted(self, hub: Hub, draft: Draft) -> Self:
        self.state, self.refusal = draft.row.state, draft.refusal
        if draft.refusal:
            hub.meter.count(draft.row.state, draft.refusal.code)
            self.kept = False
            self.ended.keep(Outcome.refused(draft.refusal, self.id))
        return self

    def progress(self, progress: Progress) -> None:
        if self.request and self.request.on_progress:
            self.request.on_progress(progress)


class Waiters:
    """The callers on this pod, by the call that each waits for."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Pending]] = {}

    def add(self, pending: Pending) -> None:
        self._waiting.setdefault(pending.id, []).append(pending)

    def remove(self, pending: Pending) -> None:
        if pending in (others := self._waiting.get(pending.id, [])):
            others.remove(pending)
            if not others:
                del self._waiting[pending.id]

    def progress(self, progress: Progress) -> None:
        for pending in self._waiting.get(progress.call, ()):
            pending.progress(progress)

    def end(self, call: str, outcome: Outcome) -> None:
        for pending in self._waiting.pop(call, ()):
            pending.ended.keep(outcome)


class Stored(msgspec.Struct):
    """A call's row, with its result if the hub keeps that."""

    id: str
    state: State
    code: Code | None
    message: str | None
    write: bool
    masked: bool
    lineage: str | None
    ended_at: datetime | None
    authority_digest: str | None
    result: bytes | None

    def outcome(self) -> Outcome:
        result = None if self.result is None else parse_json(self.result, STORED_DEPTH)
        code = Code.AWAITING_APPROVAL if self.state is State.AWAITING_APPROVAL else self.code
        return Outcome(self.id, self.state, code, self.message, result, self.write, self.masked)


async def load_call(db: Executor, call: str) -> Stored:
    if stored := await db.one(Stored, SQL.load, call=call):
        return stored
    raise Refusal(Code.NOT_FOUND, "There is no such call.")


async def wait_for(hub: Hub, pending: Pending) -> Outcome:
    """Waits until the call ends, or has waited `approval_wait` for its owner. Returning counts as collecting it."""
    try:
        outcome = await (_wait_kept if pending.kept else _wait_read)(hub, pending)
    finally:
        hub.waiters.remove(pending)
    outcome.typed = pending.typed
    if pending.request and outcome.result and needs_input(outcome.result):
        outcome.round_scope = round_scope(pending.request.agent, pending.authority, pending.request.arguments)
    return outcome


async def _wait_read(hub: Hub, pending: Pending) -> Outcome:
    if pending.ended.answered:
        return await pending.ended.wait()
    with trio.move_on_after(pending.seconds + _GRACE_SECONDS):
        return await pending.ended.wait()
    return Outcome(pending.id, State.UNCERTAIN, Code.UNCERTAIN, "No receipt was settled by the call's deadline.")


async def _wait_kept(hub: Hub, pending: Pending) -> Outcome:
    assert pending.request
    hub.waiters.add(pending)
    began = trio.current_time()
    patience = began + hub.settings.approval_wait
    stored = first = None
    while True:
        changed = hub.signals.upcoming(f"call:{pending.id}")
        try:
            stored = await load_call(hub.db, pending.id)
        except DatabaseLost:
            if trio.current_time() > patience:  # The call stands, so this must not read as a refusal.
                return Outcome(pending.id, State.IN_FLIGHT, write=pending.write)
        first = first or stored
        waiting = stored is not None and stored.state is State.AWAITING_APPROVAL
        left = patience - trio.current_time() if waiting else _TICK_SECONDS
        if stored and (stored.state not in OPEN or left <= 0 or (waiting and hub.stopping.is_set())):
            break
        if waiting:  # Below any progress that the tool itself may report later.
            pending.progress(Progress(pending.id, (trio.current_time() - began) / 1e9, None, "Waiting for approval"))
        with trio.move_on_after(min(left, _TICK_SECONDS)):
            await changed.wait()

    outcome = stored.outcome()
    opens = pending.request.agent.chain.opens(stored.lineage)
    if not opens:
        outcome.result = None
    if pending.repeat and first:
        ended = f"which ended at {first.ended_at:%Y-%m-%d %H:%M:%S %Z}" if first.ended_at else "and joined it"
        outcome.repeat = f"This repeated the call {stored.id}, {ended}. Nothing ran a second time."
    if opens:
        await collect(hub, stored)
    return outcome


async def collect(hub: Hub, stored: Stored) -> None:
    """Notes that the caller has had the call's end, so that the same call again is a new one."""
    if stored.state not in OPEN:
        with suppress(DatabaseLost):
            await hub.db.run(SQL.collect, call=stored.id, state=stored.state)
