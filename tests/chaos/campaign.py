"""Keeps agents busy while faults strike, lets the system mend, and checks the history."""

import http.client
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psycopg

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.decisions import Approve, Deny, ShowProposal
from tests.chaos.faults import Faults
from tests.simulation.history import ONE_EFFECT, History, Told
from tests.support.agent import Agent, Result

_AGENTS, _FAULTS_AT_ONCE, _TRIES, _MENDING_SECONDS = 40, 3, 8, 90


class Campaign:
    def __init__(self, deployment, seed, spare_devices):
        self.deployment, self.history = deployment, History()
        self.faults = Faults(deployment, self.history, seed, spare_devices)
        self._numbers, self._written, self._over = count(), set(), threading.Event()

    def run(self, writes, faults, seconds, on_progress):
        """Spreads the faults evenly over the writes. Gives the violations."""
        deadline, striking = time.monotonic() + seconds, []
        with ThreadPoolExecutor(_AGENTS + _FAULTS_AT_ONCE) as pool:
            agents = [pool.submit(self._keep_busy) for _ in range(_AGENTS)]
            try:
                while time.monotonic() < deadline and not any(
                    job.done() and job.exception() for job in agents + striking
                ):
                    under_way, written = sum(not fault.done() for fault in striking), len(self._written)
                    if len(striking) == faults and written >= writes and not under_way:
                        break
                    due = len(striking) < faults and written >= writes * (len(striking) + 1) // (faults + 1)
                    if due and under_way < _FAULTS_AT_ONCE:
                        striking.append(pool.submit(self.faults.draw()))
                        on_progress(written, len(striking))
                    time.sleep(0.05)
            finally:
                self._over.set()
        for job in agents + striking:
            job.result()
        short = len(self._written) < writes or len(striking) < faults
        return [*self._mend(), *self._complaints(), *self.history.violations(), *["ran out of time"] * short]

    def figures(self):
        history = self.history
        writes = [call for call in history.calls.values() if call.write]
        return {
            "faults": self.faults.done,
            "writes that reached a provider": Counter(effect.device for effect in history.effects if effect.key),
            "writes recorded": Counter(call.state for call in writes),
            "reads": Counter(call.state for call in history.calls.values() if not call.write),
            "acknowledged events": Counter(device for device, _ in history.events),
            "writes that were in doubt": Counter(
                call.state for call in writes if "interrupted uncertain" in call.facts
            ),
            "writes left for a person": Counter(call.message for call in history.left_for_a_person()),
        }

    def _keep_busy(self):
        while not self._over.is_set():
            self._request(random.choice(self.deployment.devices), random.choice(["write"] * 6 + ["read", "emit"]))

    def _request(self, device, tool):
        """True if it succeeded. A write is repeated at either pod, with or without a key, until its end is heard."""
        arguments = {"n": (n := next(self._numbers)), "seconds": random.choice([0, 0, 0, 0.02, 0.2])}
        token, key = random.choice(device.tokens)["token"], random.choice([None, str(n)])
        meta = {"gatepost": {"idempotencyKey": key}} if key else None
        self.history.asked[n] = device.name
        for _ in range(_TRIES if tool == "write" else 1):
            try:
                agent = Agent(random.choice(self.deployment.pods).url, token)
                status, body = agent.rpc("tools/call", {"name": f"fx__{tool}", "arguments": arguments}, meta)
                if status == 401:
                    break
                if status == 200:
                    result = Result(body["result"])
                    self.history.told.append(Told(n, result.id, result.state, result.get("structuredContent")))
                    if result.state == "awaiting_approval":
                        self._decide(result.id, key)
                        continue
                    if result.state == "failed_before_dispatch":
                        break
                    if result.state in ONE_EFFECT:
                        self._written.update([result.id] * (tool == "write"))
                        if random.random() < 0.95:  # Otherwise it acts as if it had not heard.
                            return True
            except (Refusal, OSError, http.client.HTTPException):
                pass
            time.sleep(random.uniform(0, 0.1))
        time.sleep(random.uniform(0, 0.2))
        return False

    def _decide(self, call, key):
        """The owner refuses what is shown as a repeat, unless the agent's key vouches for it, and a few others."""
        proposal = self.deployment.ask(ShowProposal(call))
        if (proposal["intent"]["repeat_of"] and not key) or random.random() < 0.02:
            self.deployment.ask(Deny(call))
        else:
            self.history.approved[call] = proposal["arguments"]
            if self.deployment.ask(Approve(call, proposal["digest"]))["state"] in ONE_EFFECT:
                self._written.add(call)  # Its agent may never hear: after a later write, a repeat is a new intent.

    def _mend(self):
        """Waits until each device has served a write again, and nothing is left unfinished."""
        deadline, ailing = time.monotonic() + _MENDING_SECONDS, self.deployment.devices
        while True:
            ailing = [device for device in ailing if not self._request(device, "write")]
            self.deployment.read_ledgers(self.history)
            with psycopg.connect(self.deployment.dsn) as connection:
                self.history.read_hub(connection)
            if not (ailing or any(self.history.unfinished())) or time.monotonic() > deadline:
                self.deployment.read_ledgers(self.history)
                return [f"hangs: {device.name} does not recover" for device in ailing]
            time.sleep(0.5)

    def _complaints(self):
        for daemon in self.deployment.daemons:
            if daemon.process.poll() is not None:
                yield f"ended by itself: see {daemon.log_file}"
            for line in daemon.log.splitlines():
                if "Traceback" in line or (line.startswith("{") and json.loads(line)["level"] == "error"):
                    yield f"logged an error in {daemon.log_file}: {line[:200]}"
