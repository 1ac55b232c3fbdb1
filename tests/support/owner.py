"""What an owner does in many tests, straight at the hub's admin socket."""

from gatepost.protocol.requests.decisions import Approve, ShowProposal
from gatepost.protocol.requests.history import ShowCall
from tests.support.stack import wait_until


def approve(stack, call):
    return stack.ask(Approve(call, stack.ask(ShowProposal(call))["digest"]))


def show(stack, call):
    return stack.ask(ShowCall(call))


def reaches(stack, call, state):
    """The call's record, once it is in this state."""
    return wait_until(lambda: (found := show(stack, call))["state"] == state and found)
