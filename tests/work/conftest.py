import json

import pytest

from gatepost import Client
from tests.support.agent import Agent
from tests.support.stack import Machines, Stack

USER_ONLY = {"_meta": {"gatepost": {"userOnly": True}}}


@pytest.fixture(scope="session")
def desk(tmp_path_factory, shared_hub):
    """One device for all the tests that leave its plugin `fx` as it is. Each has tokens of its own."""
    with Machines(tmp_path_factory) as made:
        stack = Stack(made, shared_hub, "worker")
        (overlay := stack.files / "tools.json").write_text(json.dumps({"checkout": USER_ONLY}))
        stack.add_fixture("fx", "--tools", overlay)
        yield stack


@pytest.fixture
def token(desk):
    return desk.token()


@pytest.fixture
def client(desk, token):
    with Client(desk.url, token) as made:
        yield made


@pytest.fixture
def http(desk, token):
    """The same token as `client`, over plain HTTP."""
    return Agent(desk.url, token).http


@pytest.fixture
def gate(desk, tmp_path):
    """A file that the fixture's `sleep` and `write` can wait for."""
    path = desk.files / tmp_path.name
    yield path
    path.touch()
