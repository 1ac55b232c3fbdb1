import pytest

from tests.providers.bench import open_bench


@pytest.fixture(autouse=True)
def no_keyring(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")


@pytest.fixture
async def bench(tmp_path):
    async with open_bench(tmp_path, max_result_bytes=3_000_000) as bench:
        yield bench
