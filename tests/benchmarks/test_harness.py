"""The benchmark's own checks. Nothing here asserts a speed."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.benchmarks import report
from tests.benchmarks.installation import REPOSITORY
from tests.benchmarks.load import Target, WrongReply, run_load


def test_a_wrong_reply_fails_the_run(stack):
    stack.add_fixture()
    headers = {"Authorization": f"Bearer {stack.token()}"}
    assert run_load(Target(f"{stack.url}/mcp", "fx__echo", headers), callers=2, seconds=0.05).calls_a_second > 0
    with pytest.raises(WrongReply):
        run_load(Target(f"{stack.url}/mcp", "fx__count", headers), callers=1, seconds=0.05)


def test_a_miss_is_reported_as_one():
    figures = {
        "throughput": {"Gatepost": [900, 1500, 1600], "ContextForge": [30], "FastMCP": [1500]},
        "latency": {"Gatepost": [1.1], "ContextForge": [5]},
    }
    rows = [[cell.strip() for cell in line.split("|")[2:-1]] for line in report.tables(figures).splitlines()[-3:]]
    assert [(row[0], row[-1]) for row in rows] == [("50 ×", "aim met"), ("1 ×", "missed"), ("0.22 ×", "must met")]


def test_the_command_measures_gatepost_and_draws_a_chart(tmp_path):
    options = [
        "--alone",
        "--rounds=1",
        "--seconds=0.05",
        "--stored=100",
        "--row=latency",
        "--row=client",
        "--row=stored",
    ]
    command = [sys.executable, "-m", "tests.benchmarks", *options, "--chart", tmp_path / "chart.svg"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "1 caller, median (ms)" in done.stdout
    assert len(ElementTree.parse(tmp_path / "chart.svg").findall("{*}rect[@x]")) == 3
