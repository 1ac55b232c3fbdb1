import pytest

from gatepost.daemon.runner.bundles import ReleaseCache
from tests.support.bundles import make_mcpb_folder


@pytest.fixture
def source(tmp_path):
    return make_mcpb_folder(tmp_path / "source")


@pytest.fixture
def cache(tmp_path):
    return ReleaseCache(tmp_path / "cache")
