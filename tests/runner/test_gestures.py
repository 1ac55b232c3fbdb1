import os

from gatepost.capabilities.tickets import GestureTicket
from gatepost.protocol.orders import Order, read
from tests.support.scripted_hub import ScriptedHub


async def test_an_account_with_no_name_is_known_by_its_number(tmp_path, monkeypatch):
    async with ScriptedHub(tmp_path).running() as hub:
        for name in "LOGNAME", "USER", "LNAME", "USERNAME":
            monkeypatch.delenv(name, raising=False)
        with monkeypatch.context() as nameless:
            nameless.setattr(os, "getuid", lambda: 987_654)
            ticket = hub.runner.lease.link.gesture(Order("Status", b"{}"))
    assert read(GestureTicket, ticket.payload).user == "987654"
