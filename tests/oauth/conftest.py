from contextlib import closing

import pytest

from tests.oauth.flow import Flow, signed_in


@pytest.fixture(scope="module")
def served(module_stack):
    module_stack.add_fixture()
    return module_stack


@pytest.fixture
def flow(served):
    with closing(signed_in(served)) as browser:
        yield Flow(served, browser)
