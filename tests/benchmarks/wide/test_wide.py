import subprocess
import sys
from pathlib import Path


def test_a_row_runs_and_prints_its_part_of_the_table():
    command = [sys.executable, "-m", "tests.benchmarks.wide", "--row", "approval"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, _, *rows = (line.split("|")[1:-1] for line in done.stdout.splitlines() if line.startswith("|"))
    assert [row[1].strip() for row in rows] == ["100 bytes", "1 MiB"]
    assert all(float(row[2].replace(",", "")) > 0 for row in rows)
