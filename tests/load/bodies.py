"""Many bodies at once, each just under its limit, take a bounded part of the hub's memory. The rest are refused.

Each case has a hub of its own, since a process keeps some of the memory that it has once had.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from gatepost.client import Client, Refusal
from gatepost.daemon.settings import Settings
from gatepost.protocol.requests.events import CreateWebhook
from tests.load.doors import answer_of, begin_post, pieces_of, rpc_call, upload
from tests.load.trial import Growth
from tests.support.relay import Relay

LIMITS = Settings()
CALLERS = 64
_CAP_MIB = 1024
_SIZE = LIMITS.max_argument_bytes - 256
_TEXT = "x" * _SIZE


def run(trial):
    for case in _over_mcp, _of_empty_objects, _on_websockets, _from_strangers, _abandoned, _unread:
        stack = trial.stack()
        stack.add_fixture("fx", "--only", "sleep", "--only", "blob", "--only", "echo")
        began = time.monotonic()
        with Growth(stack.hub) as growth, ExitStack() as held:
            outcomes = Counter(case(stack, stack.token(), held))
            small = stack.agent().call("fx__echo", text="small").text
            lost = stack.hub.log.count("link closed") - (case is _abandoned)  # That one moves its device to a relay.
        told = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
        trial.claim(
            growth.mib < _CAP_MIB and outcomes.keys() <= {"served", "refused", "held", "cut off"},
            f"{case.__doc__} {told}, in {time.monotonic() - began:.0f} s; the hub grew {growth.mib:.0f} MiB",
        )
        trial.claim(small == "small" and not lost, "  small calls work, and the device kept its link")
        stack.runner.kill()
        stack.hub.stop()


def _over_mcp(stack, token, held):
    """16 MiB of text over MCP:"""
    return _post_together(stack, token, b'{"seconds":2,"steps":1,"message":"%b"}' % _TEXT.encode())


def _of_empty_objects(stack, token, held):
    """16 MiB of empty objects over MCP:"""
    return _post_together(stack, token, b'{"steps":0,"message":[%b{}]}' % (b"{}," * (_SIZE // 3)))


def _on_websockets(stack, token, held):
    """16 MiB of text on 16 WebSockets:"""

    def call(client):
        try:
            return _outcome(200, repr(client.call("fx__sleep", {"seconds": 2, "message": _TEXT})).encode())
        except Refusal as refusal:
            return _outcome(0, str(refusal).encode())

    clients = [held.enter_context(Client(stack.url, token)) for _ in range(16)]
    return _together(call, clients * (CALLERS // 16))


def _from_strangers(stack, token, held):
    """Unfinished, unsigned 24 MiB deliveries to 16 webhooks, and one large call:"""

    def post(url):
        sock = held.enter_context(begin_post(url, "", pieces_of(body), len(body) + 1))
        sock.settimeout(1)
        with suppress(TimeoutError):
            return "refused" if sock.recv(12).startswith(b"HTTP/1.1 429") else "answered"
        return "held"

    body = bytes(24 << 20)
    outcomes = _together(post, [stack.ask(CreateWebhook("fx"))["url"] for _ in range(16)] * (CALLERS // 16))
    return [*outcomes, _outcome(200, repr(stack.agent().call("fx__sleep", steps=0, message=_TEXT)).encode())]


def _abandoned(stack, token, held):
    """16 MiB for a 5 Mbit/s device, each caller hanging up:"""
    held.enter_context(Relay(stack.url, 5_000_000 // 8)).carry(stack.device)
    body = rpc_call("fx__sleep", b'{"steps":0,"message":"%b"}' % _TEXT.encode())
    for _ in range(CALLERS + CALLERS // 2):
        with begin_post(f"{stack.url}/mcp", token, pieces_of(body), len(body)) as sock:
            sock.settimeout(0.4)
            try:
                yield _outcome(*answer_of(sock))
            except TimeoutError:
                yield "held"


def _unread(stack, token, held):
    """32 MiB results that their callers do not read:"""
    body, socks = rpc_call("fx__blob", b'{"size":%d}' % (LIMITS.max_result_bytes - 256)), []
    for _ in range(CALLERS):
        socks.append(held.enter_context(begin_post(f"{stack.url}/mcp", token, [body], len(body))))
        socks[-1].recv(1)
        for sock in socks:  # Just enough not to count as stalled.
            with suppress(ConnectionError):
                sock.recv(256 << 10)
    cut = stack.hub.log.count("cut off")
    return ["cut off"] * cut + ["held"] * (CALLERS - cut)


def _post_together(stack, token, arguments):
    body = rpc_call("fx__sleep", arguments)
    return _together(lambda _: _outcome(*upload(f"{stack.url}/mcp", token, pieces_of(body), len(body))), range(CALLERS))


def _together(work, items):
    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(work, items))


def _outcome(status, said):
    if status == 200 and b"slept" in said:
        return "served"
    return "refused" if b"overloaded" in said else f"{status} {said[:300]}"
