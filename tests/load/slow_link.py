"""The largest result and the largest arguments cross a 5 Mbit/s link. The lease holds, and small calls get through."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from gatepost.client import Client
from gatepost.daemon.settings import Settings
from tests.load.trial import MIB
from tests.support.relay import Relay

BYTES_A_SECOND = 5_000_000 // 8
_ENVELOPE = 256
_SMALL_CALL_SECONDS = 2


def run(trial):
    stack, limits = trial.stack(), Settings()
    stack.add_fixture()
    result, arguments = limits.max_result_bytes - _ENVELOPE, limits.max_argument_bytes - _ENVELOPE
    with Relay(stack.url, BYTES_A_SECOND).carry(stack.device), Client(stack.url, stack.token()) as client:
        links, agent = stack.hub.log.count("link open"), stack.agent()
        for what, size, call, expected in (
            ("result", result, ("fx__blob", {"size": result}), "x" * result),
            ("arguments", arguments, ("fx__sleep", {"message": "x" * arguments, "steps": 0}), "slept"),
        ):
            with ThreadPoolExecutor(1) as pool:
                began, large, small = time.monotonic(), pool.submit(client.call, *call), []
                while not large.done():
                    sent = time.monotonic()
                    right = agent.call("fx__echo", text=str(sent)).text == str(sent)
                    small.append(time.monotonic() - sent if right else float("inf"))
                    time.sleep(0.2)
            seconds, ended = time.monotonic() - began, large.result()
            rate, median = size * 8 / seconds / 1e6, statistics.median(small)
            trial.claim(
                ended.state == "succeeded" and ended.result["content"][0]["text"] == expected,
                f"{size / MIB:.0f} MiB of {what}: {ended.state} in {seconds:.0f} s, {rate:.1f} Mbit/s",
            )
            trial.claim(
                max(small) < _SMALL_CALL_SECONDS,
                f"  {len(small)} small calls meanwhile: median {median:.2f} s, worst {max(small):.2f} s",
            )
            trial.claim(stack.hub.log.count("link open") == links, "  the device kept its link")
