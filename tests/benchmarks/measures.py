"""What is measured, how, and the targets that Gatepost is held to."""

from collections.abc import Callable
from dataclasses import dataclass

from .load import run_client_load, run_load
from .processes import memory_mib

GATEPOST, CONTEXTFORGE, FASTMCP, MCP_PROXY = "Gatepost", "ContextForge", "FastMCP", "mcp-proxy"
CALLERS = 32


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    take: Callable
    """Takes a running product and the options, and gives the figure."""
    higher_is_better: bool = False


@dataclass(frozen=True)
class Goal:
    """Bounds on Gatepost's figure, or on its ratio to a peer's."""

    measure: str
    must: float | None
    aim: float | None
    peer: str | None = None
    peer_measure: str | None = None


def _throughput(product, options):
    return run_load(product.target, callers=CALLERS, seconds=options.seconds).calls_a_second


def _client_throughput(product, options):
    tool = product.target.tool
    return run_client_load(product.url, product.token, tool, callers=CALLERS, seconds=options.seconds).calls_a_second


def _latency(size):
    return lambda product, options: run_load(product.target, callers=1, seconds=options.seconds, size=size).median_ms


def _memory(pids_of):
    def take(product, options):
        _throughput(product, options)
        return memory_mib(pids_of(product))

    return take


def _with_history(product, options):
    before = _throughput(product, options)
    product.store_calls(options.stored)
    return _throughput(product, options) / before


# In the order in which they are taken: large calls grow the heap, and stored calls stay.
MEASURES = {
    "latency": Measure("1 caller, median", "ms", _latency(64)),
    "throughput": Measure(f"{CALLERS} callers over HTTP", "calls/s", _throughput, higher_is_better=True),
    "client": Measure(f"Its own client, {CALLERS} in flight", "calls/s", _client_throughput, higher_is_better=True),
    "memory": Measure("Memory of hub and runner after load", "MiB", _memory(lambda product: product.daemon_pids())),
    "footprint": Measure("Memory after load, with any database", "MiB", _memory(lambda product: product.pids())),
    "large": Measure("1 MB each way, median", "ms", _latency(1_000_000)),
    "status": Measure("gatepost status", "ms", lambda product, _: product.time_status()),
    "start": Measure("A warm start to its first call", "s", lambda product, _: product.time_warm_start()),
    "stored": Measure("Throughput with a full history, against none", "×", _with_history, higher_is_better=True),
}

GOALS = [
    Goal("throughput", 20, 35, CONTEXTFORGE),
    Goal("throughput", 1.25, 2, FASTMCP),
    Goal("client", 2, None, FASTMCP, "throughput"),
    Goal("client", None, 1, MCP_PROXY, "throughput"),
    Goal("latency", 1 / 4, 1 / 5, CONTEXTFORGE),
    Goal("large", 1, 1 / 2, CONTEXTFORGE),
    Goal("memory", 150, 110),
    Goal("stored", 0.9, 1),
    Goal("status", 200, 100),
    Goal("start", 2, 1),
]
