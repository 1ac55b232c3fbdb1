"""A flood gets prompt refusals, and neither delays a revocation nor costs the device its lease.

The flood comes from a process of its own. Each caller sends its next request as soon as it has an answer. The tokens
that are revoked are the flooded device's, so each revocation crosses the same hub, database, link and runner.
"""

import asyncio
import itertools
import multiprocessing
import statistics
import time
from collections import defaultdict
from contextlib import suppress

from gatepost.client import AsyncClient, Refusal
from gatepost.protocol.requests.tokens import RevokeToken
from tests.benchmarks.load import Caller, WrongReply
from tests.load.trial import Growth, cpu_seconds, target

CALLERS, REVOCATIONS = 1000, 15
_LONGEST_FLOOD = 30
_REVOCATION_SECONDS, _REFUSAL_SECONDS = 1, 6  # The hub refuses what it cannot begin within 5 s.

# What each caller sends. The first three ask for more than a limit allows, so they must meet refusals.
FLOODS = {
    "slow reads": lambda n: ("tools/call", {"name": "fx__sleep", "arguments": {"seconds": 2}}),
    "writes": lambda n: ("tools/call", {"name": "fx__write", "arguments": {"value": n}}),
    "writes on a WebSocket": lambda n: ("fx__write", {"value": n}),
    "quick reads": lambda n: ("tools/call", {"name": "fx__echo", "arguments": {"text": str(n)}}),
    "tool lists": lambda n: ("tools/list", {}),
}


def run(trial):
    stack = trial.stack()
    stack.add_fixture()
    trial.note(f"no flood: a revocation took {_spread(_revoke(stack, _victims(stack)))}")
    spawning = multiprocessing.get_context("spawn")
    for position, kind in enumerate(FLOODS):
        victims, (ours, theirs) = _victims(stack), spawning.Pipe()
        flood = spawning.Process(target=_flood, args=(kind, target(stack, ""), theirs), daemon=True)
        with Growth(stack.hub) as growth:
            flood.start()
            theirs.close()
            ours.recv()
            spent = cpu_seconds(stack.hub)
            time.sleep(2)
            times = _revoke(stack, victims)
            with suppress(BrokenPipeError):  # It has stopped by itself.
                ours.send("stop")
            answers, seconds = ours.recv()
            busy = (cpu_seconds(stack.hub) - spent) / seconds
            flood.join()
        trial.claim(
            max(times) < _REVOCATION_SECONDS and seconds < _LONGEST_FLOOD,
            f"{CALLERS} callers of {kind}: a revocation took {_spread(times)}",
        )
        cost = f"the hub grew {growth.mib:.0f} MiB, and had {busy:.0%} of a core"
        counts = ", ".join(f"{len(found) / seconds:.0f} {name}" for name, found in answers.items())
        trial.claim(answers.keys() <= {"served", "refused"}, f"  a second: {counts}; {cost}")
        if (refused := answers.get("refused")) or position < 3:
            trial.claim(refused and max(refused) < _REFUSAL_SECONDS, f"  a refusal took {_spread(refused or [0])}")
        time.sleep(2)  # The slow reads end.
    trial.claim(stack.hub.log.count("link open") == 1, "the device kept one link throughout")
    trial.claim(stack.agent().call("fx__echo", text="after").text == "after", "it answers afterwards")


def _victims(stack):
    prefix = f"v{time.monotonic_ns()}"
    return {(name := f"{prefix}-{number}"): stack.agent(name) for number in range(REVOCATIONS)}


def _revoke(stack, victims):
    times = []
    for name in victims:
        began = time.monotonic()
        try:
            stack.ask(RevokeToken(name))
        except Refusal:
            return [*times, float("inf")]
        times.append(time.monotonic() - began)
        if sum(times) > _LONGEST_FLOOD / 3:
            break
        time.sleep(0.3)
    return times


def _spread(times):
    return f"{statistics.median(times) * 1000:.0f} ms at the median and {max(times) * 1000:.0f} ms at worst"


def _flood(kind, aim, pipe):
    asyncio.run(_call_until_told(kind, aim, pipe))


async def _call_until_told(kind, aim, pipe):
    answers, numbers = defaultdict(list), itertools.count()
    if "WebSocket" in kind:
        senders = [_socket_sender(AsyncClient(aim.url, aim.headers["Authorization"].split()[1]))] * CALLERS
    else:
        senders = [await _http_sender(aim) for _ in range(CALLERS)]

    async def keep_calling(send):
        for number in numbers:
            began = time.monotonic()
            try:
                trouble = await send(*FLOODS[kind](number))
            except (WrongReply, Refusal, OSError, EOFError) as error:
                trouble = repr(error)
            name = "served" if not trouble else "refused" if "overloaded" in trouble else trouble[:200]
            answers[name].append(time.monotonic() - began)

    calling, began = asyncio.gather(*map(keep_calling, senders)), time.monotonic()
    pipe.send("begun")
    await asyncio.to_thread(pipe.poll, _LONGEST_FLOOD)
    calling.cancel()
    with suppress(asyncio.CancelledError):
        await calling
    pipe.send((dict(answers), time.monotonic() - began))


async def _http_sender(aim):
    async def send(method, params):
        result, _ = await caller.request(method, params)
        return _trouble(result.get("_meta", {}).get("gatepost", {}).get("code"))

    await (caller := Caller(aim)).request("ping", {})
    return send


def _socket_sender(client):
    async def send(tool, arguments):
        return _trouble((await client.call(tool, arguments)).code)

    return send


def _trouble(code):
    return None if code in (None, "awaiting_approval") else str(code)
