"""How this runner is doing."""

import os

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.status import CONNECTED, RunnerStatus, Status

from .enrolment import load_trust
from .runner import ADMIN, Runner


@ADMIN
async def status(runner: Runner, request: Status) -> RunnerStatus:
    failure, blockers = runner.lease.failure, runner.blockers
    if (link := runner.lease.link) and link.fence.revoked:  # The hub closes the link a moment later.
        blockers = [failure := Refusal(Code.DEVICE_REVOKED)]
    return RunnerStatus(
        pid=os.getpid(),
        device=runner.name,
        generation=runner.enrolment.generation,
        hub=_hub(runner),
        link=failure.code.value if failure else CONNECTED,
        blockers=tuple(blocker.problem for blocker in blockers),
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
