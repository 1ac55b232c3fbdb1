"""An owner with one of everything that the console shows."""

from types import SimpleNamespace

from gatepost.protocol.provider import EMIT_EVENT
from gatepost.protocol.requests.decisions import Approve, ListApprovals
from gatepost.protocol.requests.history import ShowCall
from gatepost.protocol.requests.permissions import ListTools
from tests.support.stack import wait_until


def waiting_write(stack, agent, tool="fx__write", /, **arguments):
    call = agent.call(tool, arguments).id
    (digest,) = (one["digest"] for one in stack.ask(ListApprovals()) if one["id"] == call)
    return SimpleNamespace(id=call, digest=digest)


def state_of(stack, call):
    return stack.ask(ShowCall(call))["state"]


def uncertain_write(stack, agent, value="lost", tool="fx__write"):
    call = waiting_write(stack, agent, tool, value=value, state="unknown")
    stack.ask(Approve(call.id, call.digest))
    wait_until(lambda: state_of(stack, call.id) == "uncertain")
    return call.id


def change_tools(stack, agent, tools, accept=False):
    def withheld():
        return {tool["tool"] for tool in stack.ask(ListTools("laptop")) if tool["withheld"]}

    agent.call("fx__change_tools", tools=tools)
    wait_until(lambda: withheld() >= tools.keys())
    if accept:
        stack.device.cli("plugin", "accept", "fx", "--yes")
        wait_until(lambda: not withheld())


def emit_event(agent, kind, payload):
    event = {"id": kind, "type": kind, "conversation": "talk", "payload": payload}
    answer = agent.call("fx__ask_runner", method=EMIT_EVENT, params=event)["structuredContent"]
    assert "result" in answer, answer
