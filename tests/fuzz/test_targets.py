import pytest

from fuzz.__main__ import run
from fuzz.targets import NAMES


@pytest.mark.parametrize("target", NAMES)
def test_a_short_seeded_run_finds_no_fault(target):
    tried, fault = run(target, "-runs=400" if target == "archives" else "-runs=4000", seed=1)
    assert fault is None, fault
    assert tried >= 400
