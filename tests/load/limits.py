"""Input past each default limit, by each door, is refused quickly, by the limit's name, and with little memory."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import trio

from gatepost.client import Client, Refusal
from gatepost.daemon.admin.wire import MAX_PETITION_BYTES
from gatepost.daemon.settings import Settings
from gatepost.protocol.frames import CHUNK_BYTES, Report, Signed
from gatepost.protocol.requests.events import CreateWebhook
from gatepost.protocol.requests.tokens import RevokeToken
from tests.inbound.steps import post
from tests.load.doors import oversized, rpc_call, upload, work_call
from tests.load.fleet import enrol_device
from tests.load.trial import MIB, Growth
from tests.support.stack import wait_until

LIMITS = Settings()
_SECONDS = 3
_FAR_PAST = 1024 * MIB


def run(trial):
    stack = trial.stack(GATEPOST_APPROVAL_WAIT="0")
    stack.add_fixture()
    agent, webhook = stack.agent(), stack.ask(CreateWebhook("fx"))
    post(webhook, {})  # The hub imports its web pages when it first needs them.

    def check(what, name, attempt, mib, daemon=stack.hub):
        """`attempt` gives what the sender is told. `mib` caps the daemon's growth."""
        with Growth(daemon) as growth:
            began = time.monotonic()
            try:
                said = str(attempt())
            except Refusal as refusal:
                said = str(refusal)
            seconds = time.monotonic() - began
        trial.claim(
            name in said and seconds < _SECONDS and growth.mib < mib,
            f"{what}: {seconds * 1000:.0f} ms, {growth.mib:.0f} of {mib} MiB, {name if name in said else said[:300]}",
        )

    with Client(stack.url, agent.token) as client:
        _sizes(check, stack, agent, client, webhook)
        _depth(check, agent, client, webhook)
        _counts(check, stack, agent, client)
    trio.run(_link, check, trial, stack)
    name, huge = f"at most {MAX_PETITION_BYTES} bytes", RevokeToken("x" * MAX_PETITION_BYTES)
    check("32 MiB on the hub's admin socket", name, lambda: stack.ask(huge), 8)
    check("32 MiB on the runner's admin socket", name, lambda: stack.device.ask("runner", huge), 8, stack.runner)
    trial.claim(agent.call("fx__echo", text="after").text == "after", "calls work afterwards")
    trial.claim(stack.runner.log.count("link open") == 1, "the device kept one link throughout")


def _sizes(check, stack, agent, client, webhook):
    for door, url, name in (
        ("MCP", f"{stack.url}/mcp", "max_argument_bytes"),
        ("the Work API", f"{stack.url}/v1/calls", "max_argument_bytes"),
        ("a webhook", webhook["url"], "max_webhook_bytes"),
    ):
        for how, declared, mib in ("declared", True, 8), ("chunked", False, 64):
            attempt = lambda: upload(url, agent.token, oversized(_FAR_PAST), declared and _FAR_PAST)  # noqa: B023, E731
            check(f"1 GiB, {how}, to {door}", name, attempt, mib)
    past, far = {"text": "x" * (LIMITS.max_argument_bytes + 2048)}, {"text": "x" * (64 * MIB)}
    name = "max_argument_bytes"
    check("arguments just past it, over MCP", name, lambda: agent.call("fx__echo", past), 128)
    check("arguments just past it, on the WebSocket", name, lambda: client.call("fx__echo", past), 128)
    check("64 MiB of arguments on the WebSocket", name, lambda: client.call("fx__echo", far), 32)
    for times in 1, 3, 6:  # Escapes can make a result three times as long, so the runner holds that much.
        attempt = lambda: agent.call("fx__blob", size=times * LIMITS.max_result_bytes + 1)  # noqa: B023, E731
        check(f"a result just past {times} times it, at the runner", "max_result_bytes", attempt, 256, stack.runner)


def _depth(check, agent, client, webhook):
    name, just_past = "max_json_depth", {}
    for _ in range(LIMITS.max_json_depth):
        just_past = {"a": just_past}
    for depth in LIMITS.max_json_depth, 4_000_000:
        nest = b'{"a":%b%b}' % (b"[" * depth, b"]" * depth)
        for door, attempt in (
            ("MCP", lambda: agent.http("POST", "/mcp", rpc_call("fx__echo", nest))),  # noqa: B023
            ("the Work API", lambda: agent.http("POST", "/v1/calls", work_call("fx__echo", nest))),  # noqa: B023
            ("a webhook", lambda: post(webhook, nest)),  # noqa: B023
        ):
            check(f"JSON {depth + 1} deep, to {door}", name, attempt, 64)
    check("JSON just too deep, on the WebSocket", name, lambda: client.call("fx__echo", just_past), 8)
    line = '{"jsonrpc":"2.0","id":ID,"result":{"content":[],"structuredContent":{"a":%s}}}' % ("[" * 200 + "]" * 200)
    check("a result that is too deep", name, lambda: agent.call("fx__answer", line=line), 8)


def _counts(check, stack, agent, client):
    release = stack.files / "release"
    with ThreadPoolExecutor(LIMITS.max_in_flight) as pool:
        for _ in range(LIMITS.max_in_flight):
            pool.submit(agent.call, "fx__sleep", until=str(release))
        try:
            wait_until(lambda: len(stack.ledger("sleep")) == LIMITS.max_in_flight)
            check("one call too many, over MCP", "max_in_flight", lambda: agent.call("fx__echo"), 8)
            check("one call too many, on the WebSocket", "max_in_flight", lambda: client.call("fx__echo"), 8)
        finally:
            release.touch()
    for number in range(LIMITS.max_waiting_approvals):
        assert agent.call("fx__write", value=number).state == "awaiting_approval"
    check("one waiting write too many, over MCP", "max_waiting_approvals", lambda: agent.call("fx__write"), 8)
    check("one waiting write too many, on the WebSocket", "max_waiting_approvals", lambda: client.call("fx__write"), 8)


async def _link(check, trial, stack):
    device, _ = await enrol_device(stack.host, trial.mktemp("light"), "light")
    report = Report(Signed("", b"", b""), result=bytes(LIMITS.max_frame_bytes + CHUNK_BYTES))

    async def send_it():
        device.failure = None
        device.wire.post(report)
        with suppress(trio.TooSlowError), trio.fail_after(10):
            while not device.failure:
                await trio.sleep(0.002)
        return device.failure and device.failure.problem

    async with trio.open_nursery() as nursery:
        nursery.start_soon(device.serve)
        await trio.to_thread.run_sync(wait_until, lambda: device.wire)
        attempt = lambda: trio.from_thread.run(send_it)  # noqa: E731
        await trio.to_thread.run_sync(check, "an oversized frame on the link", "max_result_bytes", attempt, 8)
        nursery.cancel_scope.cancel()
