from contextlib import closing

import pytest

from tests.simulation.database import Server


@pytest.fixture(scope="module")
def server(postgres):
    with closing(Server(postgres.new_database())) as opened:
        yield opened
