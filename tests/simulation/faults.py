"""Every fault that the simulation knows, as a step and what goes wrong there, and which of them a seed gets."""

import random
from itertools import product

import trio

JOURNAL_STEPS = [f"journal {what}" for what in ("link", "admitted", "dispatched", "settled", "acknowledged", "event")]
COMMITS = {
    "intents.keep": "commit intent",
    "admission.admit": "commit admission",
    "approvals.approve": "commit approval",
    "settlement.move": "commit settlement",
    "intake.record": "commit event",
    "link.connect": "commit connection",
    "lease.store_connections": "commit catalogue",
    "changes.advance": "commit revocation",
    "link.confirm": "commit confirmation",
    "link.renew": "commit renewal",
    "link.disconnect": "commit disconnection",
}
"""A transaction is named for the first of these queries that it ran."""
FRAMES = "Welcome PublishCatalogue Call Report Ack Inquiry RaiseFence RenewLease SubmitEvents Answer"
CRASHES = ["kill before", "kill after", "power cut before", "power cut after"]
REVOCATIONS = [f"revoke {what}" for what in ("token", "permission", "device", "connection", "credential")]

FAULTS = [
    *product(
        COMMITS.values(), ["kill before", "kill after", "outage before", "outage after", "answer lost", "stalled"]
    ),
    *product([f"frame {name}" for name in FRAMES.split()], ["lost", "repeated", "stalled", "cut", "half cut"]),
    *product(["frame Call", "journal dispatched", "provider call"], REVOCATIONS),
    *product(JOURNAL_STEPS, [*CRASHES, "disk full", "flush fails"]),
    *product(["provider call"], [*CRASHES, "exit before", "exit after", "late"]),
    ("journal lookup", "unreadable"),
]
PER_SEED = 16
ROUND = -(-len(FAULTS) // PER_SEED)
"""So many seeds in a row, from a multiple of it, have every fault between them."""

PROVOCATIONS = {
    **dict.fromkeys(
        ["journal link", "commit connection", "commit disconnection", "frame Welcome", "frame PublishCatalogue"],
        ("frame Call", "cut"),
    ),
    **dict.fromkeys(["frame Inquiry", "journal lookup"], ("frame Call", "cut")),
    **dict.fromkeys(
        ["commit revocation", "commit confirmation", "frame RaiseFence"], ("provider call", "revoke permission")
    ),
    "commit catalogue": ("provider call", "revoke connection"),
    "journal admitted": ("provider call", "revoke connection"),
}
"""For a step that a healthy system seldom takes, the fault that brings it about."""


def plan_of(seed):
    """The first round keeps faults of a kind together. Each later one deals them anew."""
    turn, place = divmod(seed, ROUND)
    faults = random.Random(turn).sample(FAULTS, len(FAULTS)) if turn else FAULTS
    return faults[place * PER_SEED :][:PER_SEED]


class Faults:
    def __init__(self):
        self.armed, self.hit, self.trace = [], [], []

    def at(self, step, where):
        """What goes wrong now, if anything."""
        fault = next((fault for fault in self.armed if fault[0] == step), None)
        if fault:
            self.armed.remove(fault)
            self.hit.append(fault)
        self.trace.append(f"{trio.current_time():10.6f} {where:7} {step}" + (f": {fault[1].upper()}" if fault else ""))
        return fault and fault[1]

    async def inflict(self, plan):
        """Arms the faults in a random order, often before the system has recovered from the last."""
        for fault in random.sample(plan, len(plan)):
            await trio.sleep(random.expovariate(2))
            self.armed.append(fault)
        with trio.move_on_after(120):
            while self.armed:
                await trio.sleep(1)
                self.armed += sorted(
                    {PROVOCATIONS[step] for step, _ in self.armed if step in PROVOCATIONS} - {*self.armed}
                )
        self.armed.clear()
