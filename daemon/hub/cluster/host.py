"""The rule for operations that reach past one owner."""

from gatepost.protocol.errors import Code, Refusal

from ..caller import Caller
from ..hub import Hub


def host_only(caller: Caller) -> Hub:
    if caller.device:
        raise Refusal(Code.NOT_PERMITTED, "A device cannot do this.", "Run the command on the hub's host.")
    return caller.hub
