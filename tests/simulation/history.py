"""What agents, owner and providers each saw, and the check of all that against the hub's own record.

The simulation and the crash campaign share it. Every request has a number of its own, `n`, among its arguments.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

_CALLS = """
    SELECT c.id, d.name, c.token, c.write, c.state, c.code, c.message, extract(epoch FROM c.created_at)::float8,
           extract(epoch FROM c.started_at)::float8,
           ARRAY(SELECT f.event || ' ' || f.state FROM facts f WHERE f.call = c.id ORDER BY f.at)
    FROM calls c JOIN devices d ON d.id = c.device ORDER BY c.id
"""
_EVENTS = "SELECT d.name, e.id FROM events e JOIN devices d ON d.id = e.device"
NO_EFFECT = {"failed_before_dispatch", "reconciled_failed", "never_dispatched"}
ONE_EFFECT = {"succeeded", "reconciled_succeeded"}


class Effect(NamedTuple):
    """A line of a provider's ledger."""

    call: str
    device: str
    arguments: dict
    at: float
    key: str | None


class Told(NamedTuple):
    """An agent's answer."""

    n: int
    call: str | None
    state: str
    result: dict | None


class Fenced(NamedTuple):
    """From `since`, when the command returned, no call may start that was admitted before `before`."""

    device: str
    since: float
    before: float = math.inf
    token: str | None = None


class Call(NamedTuple):
    id: str
    device: str
    token: str | None
    write: bool
    state: str
    code: str | None
    message: str | None
    created_at: float
    started_at: float | None
    facts: list[str]


@dataclass
class History:
    asked: dict[int, str] = field(default_factory=dict)
    """The device that each request was meant for."""
    told: list[Told] = field(default_factory=list)
    approved: dict[str, dict] = field(default_factory=dict)
    """The arguments that the owner said yes to, by call."""
    fences: list[Fenced] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    events: list[tuple[str, str]] = field(default_factory=list)
    """Those that a runner acknowledged to its provider, with their devices."""
    harms: list[tuple[str, float, float]] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    recorded: Counter = field(default_factory=Counter)

    def harm(self, device, at, reach=10):
        """The device itself failed or was revoked, which excuses doubt about a write that began within `reach`."""
        self.harms.append((device, at - reach, at + 1))

    def read_hub(self, connection):
        self.calls = {row[0]: Call(*row) for row in connection.execute(_CALLS)}
        self.recorded = Counter(connection.execute(_EVENTS))

    def left_for_a_person(self):
        return [call for call in self.calls.values() if call.write and call.state == "uncertain"]

    def violations(self):
        return [*self._of_effects(), *self._of_outcomes(), *self.unfinished()]

    def unfinished(self):
        """What must mend itself once the faults have stopped."""
        for call in self.calls.values():
            if call.state in ("in_flight", "awaiting_approval"):
                yield f"hangs: {call}"
        for call in self.left_for_a_person():
            if not any(
                device == call.device and first <= call.started_at <= last for device, first, last in self.harms
            ):
                yield f"in doubt, though its device never failed: {call}"
        for event in self.events:
            if self.recorded[event] != 1:
                yield f"acknowledged event recorded {self.recorded[event]} times: {event}"

    def _of_effects(self):
        for n, times in Counter(effect.arguments["n"] for effect in self.effects).items():
            if times > 1:
                yield f"effect twice: {[effect for effect in self.effects if effect.arguments['n'] == n]}"
        for effect in self.effects:
            if not (call := self.calls.get(effect.call)):
                yield f"effect of no recorded call: {effect}"
                continue
            if not effect.device == call.device == self.asked[effect.arguments["n"]]:
                yield f"wrong device: {effect}"
            if effect.key and self.approved.get(call.id) != effect.arguments:
                yield f"unapproved: {effect}"
            for fence in self.fences:
                covered = fence.device == call.device and fence.token in (None, call.token)
                if covered and call.created_at < fence.before and effect.at > fence.since:
                    yield f"stale work ran: {effect} after {fence}"

    def _of_outcomes(self):
        ran, numbers = {effect.call for effect in self.effects}, {effect.arguments["n"] for effect in self.effects}
        claims = defaultdict(set)
        for told in self.told:
            if told.call:
                claims[told.call].add(told.state)
            answered = told.result["n"] == told.n if told.result else told.state != "succeeded"
            if not answered or (told.state in ONE_EFFECT and told.n not in numbers):
                yield f"wrong result: {told}"
        for call in self.calls.values():
            if call.token:  # The hub's own calls, to a reconcile tool, are in no ledger.
                claims[call.id] |= {call.state, *" ".join(call.facts).split()}
            if sum(fact.startswith(("succeeded", "failed", "never_dispatched")) for fact in call.facts) > 1:
                yield f"receipt recorded twice: {call}"
        for call, said in claims.items():
            if untrue := said & (NO_EFFECT if call in ran else ONE_EFFECT):
                yield f"false outcome {sorted(untrue)}: {self.calls.get(call, call)}"
