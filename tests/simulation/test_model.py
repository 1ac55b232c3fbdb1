"""Enrolling, revoking, changing and calling, in any order, against a plain model of who may call what."""

import queue
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from msgspec.structs import replace

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ShowProposal
from gatepost.protocol.requests.devices import RevokeDevice
from gatepost.protocol.requests.history import ShowCall
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.tokens import RevokeToken
from tests.simulation.workload import call, change_plugin, play
from tests.simulation.world import SETTINGS, until

NAMES = st.sampled_from(["laptop", "desktop"])
TOOLS = st.sampled_from(["read", "write"])
PICKS = st.integers(0, 3)
"""Which of a list, counted back from the newest."""


@dataclass
class Device:
    enrolled: bool = True
    revision: int = 0
    rules: dict = field(default_factory=dict)


@dataclass
class Token:
    issued: dict
    live: bool = True


@dataclass
class Waiting:
    call: str
    token: Token
    revision: int
    arguments: dict


class Model(RuleBasedStateMachine):
    """The world runs in a thread, and stands still between steps."""

    def __init__(self, server, seen):
        super().__init__()
        self.devices, self.tokens, self.waiting, self.effects, self.seen = {}, [], [], [], seen
        self._steps, self._thread = queue.SimpleQueue(), ThreadPoolExecutor(1)
        self._played = self._thread.submit(play, server, 0, self._serve, replace(SETTINGS, approval_lapse=900))

    @initialize()
    def begin(self):
        self.enrol("laptop")

    @rule(name=NAMES)
    def enrol(self, name):
        if name not in self.devices:
            self._do(lambda: self.workload.add_device(name))
            self.devices[name] = Device()
        elif self.devices[name].enrolled:
            assert self._do(self.world.devices[name].enrol) == "conflict"
            self._do(lambda: self.workload.new_token(self.world.devices[name]))
        else:
            device = self.world.devices[name]
            self._do(device.enrol)
            self._do(lambda: until(lambda: device.ready))
            self._do(lambda: self.workload.new_token(device))
            self.devices[name].enrolled = True
        self.tokens.append(Token(self.workload.tokens[name]))

    @rule(name=NAMES)
    def revoke_device(self, name):
        answer = self._ask(RevokeDevice(name))
        if name not in self.devices:
            assert answer == "not_found"
            return
        self._do(lambda: until(lambda: not self.world.devices[name].ready))
        device = self.devices[name]
        device.enrolled = False
        device.rules = {tool: setting for tool, setting in device.rules.items() if setting != "allow"}
        for token in self.tokens:
            token.live &= token.issued["device"] != name

    @rule(pick=PICKS)
    def revoke_token(self, pick):
        token = _picked(self.tokens, pick)
        assert (self._ask(RevokeToken(token.issued["name"])) != "not_found") == token.live
        token.live = False

    @rule(pick=PICKS, tool=TOOLS, setting=st.sampled_from(["ask", "deny", "allow"]))
    def set_permission(self, pick, tool, setting):
        name = _picked(self.tokens, pick).issued["device"]
        device, answer = self.devices[name], self._ask(SetPermission(f"fx__{tool}", setting, device=name))
        if not device.enrolled:
            assert answer == "device_revoked"
        elif (tool, setting) == ("write", "allow"):
            assert answer == "not_permitted"
        else:
            device.revision += device.rules.get(tool) != setting
            device.rules[tool] = setting

    @rule(pick=PICKS, what=st.sampled_from(["connection", "credential"]))
    def change(self, pick, what):
        name = _picked(self.tokens, pick).issued["device"]
        if self.devices[name].enrolled:
            device = self.world.devices[name]
            provider = self._do(lambda: change_plugin(device, what))
            self._do(lambda: device.runner.plugins.publish(provider))
            self.devices[name].revision += 1

    @rule(calls=st.lists(st.tuples(PICKS, TOOLS), min_size=1, max_size=3))
    def make_calls(self, calls):
        for pick, tool in calls:
            self._call(_picked(self.tokens, pick), tool)

    @precondition(lambda self: self.waiting)
    @rule(pick=PICKS, yes=st.sampled_from([True, True, False]))
    def decide(self, pick, yes):
        self.waiting.remove(waiting := _picked(self.waiting, pick))
        name, proposal = waiting.token.issued["device"], self._ask(ShowProposal(waiting.call))
        if not waiting.token.live:
            expected = "fenced"
            assert proposal == "conflict"
        elif not yes:
            expected = "denied"
            self._ask(Deny(waiting.call))
        else:
            expected = "succeeded" if waiting.revision == self.devices[name].revision else "fenced"
            self.world.history.approved[waiting.call] = proposal["arguments"]
            self._ask(Approve(waiting.call, proposal["digest"]))
        while (shown := self._ask(ShowCall(waiting.call)))["state"] == "in_flight":
            pass
        self._expect("decided", expected, shown["code"] or shown["state"], name, waiting.arguments)

    def teardown(self):
        self._steps.put(None)
        self._thread.shutdown()
        assert not self._played.result().violations

    def _call(self, token, tool):
        name, arguments = token.issued["device"], {"n": next(self.workload.numbers)}
        device = self.devices[name]
        setting = device.rules.get(tool, "allow" if tool == "read" else "ask")
        expected = {"allow": "succeeded", "ask": "awaiting_approval", "deny": "denied"}[setting]
        self.world.history.asked[arguments["n"]] = name
        outcome = self._do(lambda: call(self.world, token.issued["token"], tool, arguments))
        got = outcome if isinstance(outcome, str) else outcome.code or outcome.state
        self._expect("called", expected if token.live else "unauthorized", got, name, arguments)
        if got == "awaiting_approval":
            self.waiting.append(Waiting(outcome.call, token, device.revision, arguments))

    def _expect(self, step, expected, got, name, arguments):
        assert got == expected
        self.seen.add(f"{step} {expected}")
        self.effects += [(name, arguments)] * (expected == "succeeded")
        assert [(effect.device, effect.arguments) for effect in self.world.history.effects] == self.effects

    def _ask(self, request):
        return self._do(lambda: self.world.ask(request))

    def _do(self, step):
        """Its answer, or the code of its refusal."""
        self._steps.put((step, answer := Future()))
        wait([answer, self._played], return_when=FIRST_COMPLETED)
        return answer.result() if answer.done() else self._played.result()

    async def _serve(self, workload):
        self.workload, self.world = workload, workload.world
        for step, answer in iter(self._steps.get, None):
            try:
                answer.set_result(await step())
            except Refusal as refusal:
                answer.set_result(refusal.code)
        for waiting in self.waiting:
            if waiting.token.live:
                await self.world.ask(Deny(waiting.call))
        self.world.devices.clear()  # Some are revoked or deny writes, so none is expected to serve one.


def _picked(items, pick):
    return items[-1 - pick % len(items)]


def test_the_system_agrees_with_the_model(server):
    seen = set()
    quick = settings(
        max_examples=6,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Model(server, seen), settings=quick)
    assert len(seen) >= 3


def test_the_model_notices_a_change_that_fences_nothing(server, monkeypatch):
    monkeypatch.setattr("gatepost.daemon.runner.plugins.registry.advance", lambda old, new, secrets: new)
    model = Model(server, set())
    model.begin()
    model.make_calls([(0, "write")])
    model.change(0, "credential")
    with pytest.raises(AssertionError, match="fenced"):
        model.decide(0, True)
    model.teardown()
