"""The ways to a call other than one agent's read on one pod."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gatepost import Said, ToolCall
from gatepost.protocol.requests.decisions import Approve, ShowProposal
from tests.support.pods import Cluster, Redis

from .callers import McpCaller, prose, stamp_of, write
from .provider import TOOLS
from .rig import KIB, MIB, Line, add_provider, expect, measure, measure_once, size_name


def approval(rig):
    """From the owner's yes at the hub's admin socket until the provider has the call. CPU is the whole write's."""
    stack = rig.stack()
    client = rig.client(stack)

    def approve(value):
        call = write(client, value)
        digest, began = stack.ask(ShowProposal(call.id))["digest"], time.time()
        stack.ask(Approve(call.id, digest))
        return stamp_of(client.wait(call).text, value) - began

    for size in 100, MIB:
        yield Line("Approval to dispatch", size_name(size), measure(partial(approve, prose(size)), stack))


def work(rig):
    """From a worker's hand-off until another, which was waiting already, holds the session with each call's result."""
    stack = rig.stack()
    client, pool = rig.client(stack), rig.enter(ThreadPoolExecutor(1))

    def step(calls, messages):
        session = client.new_session(*[Said("user", prose(KIB))] * messages)
        held = client.claim(0)
        waiting = pool.submit(lambda: (client.claim(30), time.perf_counter()))
        client.renew(held)  # By its answer, the other worker is waiting.
        began = time.perf_counter()
        client.hand_off(held, *[ToolCall("bench__length", {"value": "abc"})] * calls)
        claim, woken = waiting.result()
        expect((claim.session, [message.text for message in claim.messages[messages:]]), (session.id, ["3"] * calls))
        client.complete(claim)
        return woken - began

    for name, calls, messages in ("1 call", 1, 1), ("40 calls", 40, 1), ("1 call after 1,000 messages", 1, 1000):
        yield Line("Hand-off to wake-up", name, measure(partial(step, calls, messages), stack))


def pods(rig):
    """A read over MCP at the pod that does not hold the link, through Redis. The hub's CPU is both pods'."""
    cluster = Cluster(rig.machines, rig.postgres.new_database(), rig.enter(Redis()))
    stack, hubs = cluster.stack, [host.daemons[0] for host in (cluster.near, cluster.far)]
    add_provider(stack)
    near, far = (McpCaller(hub.url, stack.token()) for hub in hubs)
    for size in 100, 10 * MIB:
        same = measure(near.upload(value := prose(size)))
        timing = measure(far.upload(value), stack, hubs)
        yield Line("A call across pods", size_name(size), timing, f"{same.wall * 1000:.1f} ms on one pod")


def tools(rig):
    """Each tool's definition is about 700 bytes. A change of authority is any: here, a new token."""
    for count in 200, 2000:
        yield from _tools(rig, rig.stack(), count)


def _tools(rig, stack, count):
    name, caller, client = f"{count:,} tools", McpCaller(stack.url, stack.token()), rig.client(stack)
    listing, call = caller.prepare("tools/list"), caller.upload("abc", "many__length")
    adding = measure_once(lambda: add_provider(stack, "many", count - 2 * len(TOOLS)), stack)

    def call_after_change():
        stack.token()
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    yield Line("Adding a plugin", name, adding)
    yield Line("`tools/list`", name, measure(lambda: expect(len(listing()["tools"]), count), stack))
    yield Line("A new session", name, measure(lambda: expect(len(client.new_session().tools), count), stack))
    yield Line("A small read", name, measure(call, stack))
    yield Line("The first read after a change of authority", name, measure(call_after_change, stack))
