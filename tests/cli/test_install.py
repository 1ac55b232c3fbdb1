"""An installed Gatepost, with the checkout out of sight. Its dependencies are borrowed, to keep this quick."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.agent import Agent

CHECKOUT = Path(__file__).resolve().parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy, leftovers = tmp_path / "source", shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("src", "daemon", "protocol", "capabilities"):
        shutil.copytree(CHECKOUT / folder, copy / folder, symlinks=True, ignore=leftovers)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / file, copy)
    return copy


def wheel(source):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", source / "dist", source)
    return next((source / "dist").iterdir())


def git_url(source):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *arguments)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("make", [wheel, git_url])
def test_an_installation_serves_a_call(make, source, tmp_path, machines, postgres):
    prefix = tmp_path / "installed"
    venv.create(prefix, symlinks=True)
    python, packages = prefix / "bin/python", next(prefix.glob("lib/*/site-packages"))
    # A folder that a .pth file names has no .pth files of its own read, so the editable install stays unseen.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(python, *PIP[1:], "install", "--no-deps", "--ignore-installed", make(source))
    shutil.rmtree(source)
    assert run(python, "-c", "import gatepost.daemon as d; print(d.__file__)", cwd="/").startswith(str(prefix))

    machine = machines(program=prefix / "bin/gatepost", env={"GATEPOST_DATABASE": postgres.new_database()})
    up = machine.start("up", "--demo", "workspace")
    agent = Agent(up.url, up.ready["token"])
    assert "through Gatepost" in agent.call("files__read", path="hello.txt").text
    assert agent.http("GET", "/v1/approvals").status == 401
