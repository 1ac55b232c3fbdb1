"""`/metrics`, for Prometheus. No label names an owner, a device, a token or a tool."""

import hmac
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, InfoMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.utils import floatToGoString
from quart import Blueprint, Response, request

from gatepost.protocol import VERSION
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.status import ActorView
from gatepost.protocol.states import State

from ..database import load_queries
from ..hub import Hub
from ..meter import BOUNDS, Meter
from . import bearer, this_hub
from .health import readiness
from .rates import limit_rate

SQL = load_queries(__file__)

_STANDING = {
    "devices": "Devices that are not revoked.",
    "devices_online": "Devices with a link and a lease, on any pod.",
    "calls_in_flight": "Calls that are admitted and not yet settled, on any pod.",
    "waiting_approvals": "Writes that wait for a decision.",
    "uncertain_writes": "Writes that are yet to be reconciled.",
}

blueprint = Blueprint("metrics", __name__)


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@blueprint.get("/metrics")
async def metrics() -> Response:
    hub = this_hub()
    if not (token := (hub.settings.metrics_token or "").strip()):
        raise Refusal(Code.NOT_FOUND, "This hub serves no metrics.", "Give it the setting metrics_token.")
    limit_rate()
    if not hmac.compare_digest(bearer().encode(), token.encode()):
        raise Refusal(Code.UNAUTHORIZED, "That is not the metrics token.", "Send metrics_token as the bearer token.")
    checks = await readiness()
    families = [
        InfoMetricFamily("gatepost_build", "This pod's release.", {"version": VERSION}),
        _checks(checks),
        *_calls(hub.meter),
        *(await _standing(hub) if checks["database"] else ()),
        GaugeMetricFamily("gatepost_links", "Devices whose link this pod holds.", len(hub.bridge.links)),
        *_actors(hub.supervisor.view()),
        *ProcessCollector(registry=None).collect(),
    ]
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return Response(encode(_Scrape(families)), content_type=content_type)


def _checks(checks: dict[str, bool]) -> Metric:
    family = GaugeMetricFamily("gatepost_ready", "1 for each check of /readyz that passes.", labels=["check"])
    for name, passed in checks.items():
        family.add_metric([name], passed)
    return family


def _calls(meter: Meter) -> Iterator[Metric]:
    calls = CounterMetricFamily("gatepost_calls", "Calls that this pod ended or reconciled.", labels=["state", "code"])
    # A series that first appears at 1 shows no increase, so the two that alerts need start at 0.
    for (state, code), count in {
        (State.SUCCEEDED, None): 0,
        (State.UNCERTAIN, Code.UNCERTAIN): 0,
        **meter.calls,
    }.items():
        calls.add_metric([str(state), str(code or "")], count)
    yield calls
    latency = HistogramMetricFamily(
        "gatepost_call_seconds", "From dispatch to settlement, of calls that a provider answered.", labels=["kind"]
    )
    bounds = [*map(floatToGoString, BOUNDS), "+Inf"]
    for kind, durations in (("read", meter.reads), ("write", meter.writes)):
        latency.add_metric([kind], list(zip(bounds, accumulate(durations.counts), strict=True)), durations.seconds)
    yield latency


async def _standing(hub: Hub) -> list[Metric]:
    row = await hub.db.one(dict[str, int], SQL.standing)
    assert row
    return [GaugeMetricFamily(f"gatepost_{name}", meaning, row[name]) for name, meaning in _STANDING.items()]


def _actors(root: ActorView) -> Iterator[Metric]:
    depths: Counter[str] = Counter()
    restarts: Counter[str] = Counter()
    for name, actor in _named(root, ""):
        restarts[name] += actor.restarts
        if actor.mailbox is not None:
            depths[name] += actor.mailbox
    for family, counts in (
        (GaugeMetricFamily("gatepost_mailbox_depth", "Messages that wait for an actor.", labels=["actor"]), depths),
        (CounterMetricFamily("gatepost_actor_restarts", "Restarts after a failure.", labels=["actor"]), restarts),
    ):
        for name, count in counts.items():
            family.add_metric([name], count)
        yield family


def _named(parent: ActorView, prefix: str) -> Iterator[tuple[str, ActorView]]:
    for actor in parent.children:
        if actor.children:
            yield from _named(actor, f"{prefix}{actor.name}/")
        else:
            yield prefix + actor.name, actor
