import os
import subprocess
import sys
from pathlib import Path

import pytest

from gatepost.capabilities.call import Fence
from gatepost.daemon.runner.calls import Calls
from gatepost.daemon.runner.journal import SqliteStore
from tests.simulation.faults import FAULTS, ROUND, plan_of
from tests.simulation.history import Effect, Told
from tests.simulation.workload import how_to_replay, simulate


def found(violations):
    return {violation.split(":")[0].split(" [")[0] for violation in violations}


@pytest.mark.parametrize("seed", range(ROUND))
def test_the_promises_hold_under_faults(server, seed):
    world = simulate(server, seed)
    assert not world.violations, how_to_replay(seed)
    assert set(world.faults.hit) >= set(plan_of(seed)), f"A fault never struck. {how_to_replay(seed)}"


def test_those_seeds_have_every_fault_at_every_step():
    assert [fault for seed in range(ROUND) for fault in plan_of(seed)] == FAULTS


def test_with_no_faults_every_call_succeeds(server):
    world = simulate(server, 0, plan=[])
    history = world.history
    assert not world.violations
    assert {call.state for call in history.calls.values()} == {"succeeded"}
    assert len(history.calls) == len(history.effects) == len(history.asked) > 10
    assert history.events


def trace_of(seed, runs):
    command = [sys.executable, *how_to_replay(seed).split("python ")[1].split(), "--runs", str(runs)]
    environment = os.environ | {"PYTHONHASHSEED": str(seed)}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    return output.splitlines()[:-3]


def test_a_seed_replays_to_the_microsecond_in_another_process():
    alone, after_another = trace_of(2, 1), trace_of(1, 2)
    assert len(after_another) > len(alone) > 100
    assert after_another[-len(alone) :] == alone


def without_the_flush(monkeypatch):
    commit = SqliteStore.commit

    def unflushed(store, changes):
        changes.flush = bool(changes.link)
        commit(store, changes)

    monkeypatch.setattr(SqliteStore, "commit", unflushed)


def without_the_fence(monkeypatch):
    monkeypatch.setattr(Fence, "lift", lambda fence, change: None)


def without_deduplication(monkeypatch):
    take = Calls._take

    async def forgetful(calls, link, frame, arrived):
        if frame.call not in calls.running:
            link.seen.pop(frame.call, None)
        await take(calls, link, frame, arrived)

    monkeypatch.setattr(Calls, "_take", forgetful)


@pytest.mark.parametrize(
    ("remove", "fault", "violation"),
    [
        (without_the_flush, ("provider call", "power cut after"), "false outcome"),
        (without_the_fence, ("journal dispatched", "revoke token"), "stale work ran"),
        (without_deduplication, ("frame Call", "repeated"), "effect twice"),
    ],
)
def test_the_checker_notices_a_missing_safeguard(server, monkeypatch, remove, fault, violation):
    remove(monkeypatch)
    assert any(violation in found(simulate(server, seed, [fault] * 2).violations) for seed in range(10))


def test_the_checker_notices_each_other_kind_of_bad_history(server):
    history = simulate(server, 0, plan=[]).history
    done = [call for call in history.calls.values() if call.write and call.state == "succeeded"]
    history.approved[done[0].id] = {"n": "other arguments"}
    history.asked[history.effects[0].arguments["n"]] = "another device"
    history.calls[done[1].id] = done[1]._replace(state="in_flight", facts=done[1].facts * 2)
    history.calls[done[2].id] = done[2]._replace(state="uncertain")
    history.effects.append(Effect("unknown", "laptop", {"n": -1}, 0, None))
    history.told += [Told(-2, None, "succeeded", {"n": -3}), Told(-2, "never ran", "succeeded", {"n": -2})]
    history.events.append(("laptop", "forgotten"))
    assert found(history.violations()) == {
        "unapproved",
        "wrong device",
        "hangs",
        "receipt recorded twice",
        "in doubt, though its device never failed",
        "effect of no recorded call",
        "wrong result",
        "false outcome",
        "acknowledged event recorded 0 times",
    }
