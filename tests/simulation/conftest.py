import pytest

from tests.simulation.database import open_server


@pytest.fixture(scope="module")
def server():
    with open_server() as opened:
        yield opened
