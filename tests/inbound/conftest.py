import pytest

from tests.support.feishu_mock import FeishuMock
from tests.support.github_mock import GitHubMock


@pytest.fixture
def github():
    with GitHubMock() as mock:
        yield mock


@pytest.fixture
def feishu():
    with FeishuMock() as mock:
        yield mock
