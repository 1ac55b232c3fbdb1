"""A plugin that uses every part of the kit."""

import os
import subprocess
import sys
import threading
from typing import Literal

import anyio
import msgspec

from gatepost.plugin import (
    ArtifactDeclaration,
    Condition,
    Context,
    InboundEvent,
    NotStarted,
    OutcomeUnknown,
    Plugin,
    ReconcileAnswer,
    ReconcileQuery,
    ToolError,
)

plugin = Plugin("sample", "1.2.3", backend=os.environ.get("BACKEND", "asyncio"))
gate = threading.Event()
FAILURES = {
    "error": ToolError,
    "not_started": NotStarted,
    "unknown": OutcomeUnknown,
    "bug": KeyError,
    "exit": SystemExit,
}
print("a banner", end="")


class Tree(msgspec.Struct):
    label: str
    children: "list[Tree]" = []


@plugin.read
def add(a: int, b: int = 1) -> int:
    """Adds two numbers.

    Args:
        a: The first,
            of any size.
        b: The second.
    """
    return a + b


@plugin.read
async def echo(text: str) -> str:
    return text


@plugin.read
def mirror(tree: Tree) -> Tree:
    return Tree(tree.label, [mirror(child) for child in reversed(tree.children)])


@plugin.read
def noisy() -> str:
    print("from print")
    os.write(1, b"from the descriptor\n")
    subprocess.run(["sh", "-c", "echo from a child; cat"], check=True)
    return "quiet" + sys.stdin.read()


@plugin.read
async def forever(context: Context) -> None:
    try:
        context.progress(1, 2, "waiting")
        await anyio.sleep_forever()
    finally:
        print("forever was cancelled")


@plugin.write
def wait(context: Context) -> bool:
    context.progress(0)
    gate.wait()
    return context.cancelled


@plugin.write
def release() -> None:
    gate.set()


@plugin.read
async def failing_read(how: str) -> None:
    raise FAILURES[how]("on purpose")


def find_effect(query: ReconcileQuery) -> ReconcileAnswer:
    return ReconcileAnswer("succeeded" if query.idempotency_key == query.arguments["done"] else "unknown")


@plugin.write(reconcile=find_effect)
def failing_write(how: str) -> None:
    raise FAILURES[how]("on purpose")


@plugin.write
def unwritable():
    return object()


@plugin.write(name="whoami", user_only=True, marker="[{key}]", reconcile=find_effect)
def describe(context: Context) -> dict[str, str | None]:
    print(context.secrets)
    return {
        "call": context.call_id,
        "marker": context.marker,
        "colour": context.settings["colour"],
        "password": context.secrets["password"],
        "data": str(context.data_folder),
    }


@plugin.read(artifacts=["log", ArtifactDeclaration("shot", "image/png", Condition("result", "yes"), observation=True)])
async def capture(context: Context) -> Literal["yes", "no"]:
    await context.acommit("log", b"\x00\xff")
    return "no"


@plugin.background
def watch():
    if "watch" in plugin.settings:
        plugin.emit(InboundEvent("e1", "tick", "clock", {"n": 2**70}))
        print("the event is safe")


@plugin.on_online
async def online():
    print("online again")


plugin.run()
