from contextlib import closing

import pytest

from tests.oauth.flow import Flow, signed_in
from tests.support.stack import Machines, Stack


@pytest.fixture(scope="session")
def served(tmp_path_factory, shared_hub):
    with Machines(tmp_path_factory) as machines:
        stack = Stack(machines, shared_hub, "oauth-owner")
        stack.add_fixture()
        yield stack


@pytest.fixture
def flow(served):
    with closing(signed_in(served)) as browser:
        yield Flow(served, browser)
