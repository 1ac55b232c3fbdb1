"""A petition to an admin socket, down to the request that it names."""

import importlib
import pkgutil

from gatepost.daemon.admin.wire import PETITION, Petition
from gatepost.protocol import requests
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order, Request, read
from gatepost.protocol.requests.decisions import Approve, Reconcile
from gatepost.protocol.requests.history import ListCalls
from gatepost.protocol.requests.permissions import SetPermission
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, Shell
from gatepost.protocol.requests.tokens import CreateToken
from gatepost.protocol.states import State

_KINDS = {
    name: kind
    for module in pkgutil.iter_modules(requests.__path__, f"{requests.__name__}.")
    for name, kind in vars(importlib.import_module(module.name)).items()
    if isinstance(kind, type) and issubclass(kind, Request)
}

SEEDS = [
    PETITION.encode(Petition("me", Order.of(request)))
    for request in (
        CreateToken("agent", "laptop", ("*",), 60.0),
        SetPermission("notes__*", "allow", 60.0),
        ListCalls((State.UNCERTAIN,), "a*", within=5.0),
        Approve("ab" * 12, "ab" * 32),
        Reconcile("ab" * 12, True, "seen"),
        AddPlugin(
            "notes", FromCommand(("node", "x")), Shell("/", "/bin"), Options({"A": "b"}, read=("/a",), timeout=1.0)
        ),
    )
]


def check(data):
    order = PETITION.decode(data).order
    if order.operation not in _KINDS:
        raise Refusal(Code.PROTOCOL)
    request = read(_KINDS[order.operation], order.body)
    assert read(type(request), Order.of(request).body) == request
