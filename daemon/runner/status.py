"""How this runner is doing."""

import os

from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.status import CONNECTED, RunnerStatus, Status

from .enrolment import load_trust
from .runner import ADMIN, Runner


@ADMIN
async def status(runner: Runner, request: Status) -> RunnerStatus:
    return RunnerStatus(
        pid=os.getpid(),
        device=runner.name,
        generation=runner.enrolment.generation,
        hub=_hub(runner),
        link=runner.lease.failure.code.value if runner.lease.failure else CONNECTED,
        blockers=tuple(blocker.problem for blocker in runner.blockers),
        sandbox=runner.plugins.sandbox.describe(),
        vault=runner.plugins.vault.describe(),
        plugins=runner.plugins.status(),
        actors=runner.supervisor.view(),
    )


def _hub(runner: Runner) -> str | None:
    try:
        return (runner.lease.link.trust if runner.lease.link else load_trust(runner.home)).hub
    except Refusal:
        return None
