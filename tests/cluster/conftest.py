import pytest

from tests.support.pods import Cluster, Redis
from tests.support.stack import Machines


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with Redis() as redis, Machines(tmp_path_factory) as machines:
        yield Cluster(machines, postgres.new_database(), redis)
