"""What every command has in common."""

import json
import subprocess
import sys

import click
import pytest

from gatepost.daemon.admin import cli


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("GATEPOST_HOME", str(tmp_path / "home"))
    return lambda *arguments: (cli.run(arguments), *capfd.readouterr())


def leaves(command, path=()):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from leaves(command.get_command(context, name), (*path, name))
    else:
        yield path


def test_every_command_has_help_and_the_common_options(run):
    paths = list(leaves(cli.gatepost))
    assert ("token", "narrow") in paths
    for path in paths:
        status, out, _ = run(*path, "--help")
        assert status == 0 and all(flag in out for flag in ("--json", "--yes", "--owner", "--channel")), path


@pytest.mark.parametrize(
    ("arguments", "status", "code", "cause"),
    [
        (["statsu"], 2, "invalid_request", "Did you mean 'status'"),
        (["token", "create"], 2, "invalid_request", "NAME"),
        (["token", "create", "a b"], 2, "invalid_request", "cannot be a name"),
        (["token", "create", "a", "--expires", "30"], 2, "invalid_request", "not a duration"),
        (["token", "narrow", "x"], 2, "invalid_request", "at least one"),
        (["token", "narrow", "x", "--range", "n=5..1"], 2, "invalid_request", "holds no number"),
        (["token", "narrow", "x", "--tool", "a"], 1, "unauthorized", "cut short"),
        (["token", "narrow", "x", "--under", "path=~/a"], 2, "invalid_request", "Write the folder out"),
        (["plugin", "set", "a", "--read", "b", "--write="], 2, "invalid_request", "'--write': It is empty"),
        (["up", "--demo", ""], 2, "invalid_request", "'--demo': It is empty"),
        (["plugin", "add", "a", "npx", "-y", "b"], 2, "invalid_request", "goes after `--`"),
        (["plugin", "add", "a", "uvx", "b", "--zone", "UTC"], 2, "invalid_request", "goes after `--`"),
        (["plugin", "import", "~nobody-here/a"], 1, "file_invalid", "cannot be read"),
        (["reconcile", "abc", "--failed", "--note", "x" * 5000], 1, "invalid_request", "length <= 4000"),
        (["reconcile", "abc"], 2, "invalid_request", "--succeeded or --failed"),
        (["calls", "--state", "done"], 2, "invalid_request", "succeeded"),
        (["call", "t", "{"], 2, "invalid_request", "malformed"),
        (["call", "t", '{"a":1,"a":2}'], 2, "invalid_request", "duplicate"),
        (["call", "t", "[]"], 2, "invalid_request", "object"),
        (["deny", "\udcff"], 1, "invalid_request", "UTF-8"),
        (["pair"], 1, "not_running", "No hub or runner"),
        (["pair", "--channel", "nightly"], 1, "setting_invalid", "--channel"),
        (["enroll", "gpp_abc", "--name", "a"], 1, "pairing_invalid", "whole"),
        (["receipts", "verify", __file__], 1, "file_invalid", "not an export"),
    ],
)
def test_an_error_has_a_code_a_cause_and_a_remedy(run, arguments, status, code, cause):
    ended, out, err = run(*arguments)
    assert (ended, out) == (status, "") and f"({code})" in err and cause in err and "Traceback" not in err
    ended, out, _ = run(*arguments, "--json")
    problem = json.loads(out)
    assert (ended, problem["code"]) == (status, code) and cause in problem["message"] and problem["remedy"]


def test_a_misspelt_setting_is_named(run, monkeypatch):
    monkeypatch.setenv("GATEPOST_PROT", "1")
    status, _, err = run("status")
    assert status == 1 and "GATEPOST_PROT" in err and "port" in err


def test_a_token_is_never_sent_in_the_clear(run, monkeypatch):
    monkeypatch.setenv("GATEPOST_TOKEN", "gpa_x")
    monkeypatch.setenv("GATEPOST_URL", "http://hub.invalid/mcp")
    assert "not encrypted" in run("call", "t")[2]


def test_status_with_nothing_running_makes_no_state(run, tmp_path):
    assert json.loads(run("status", "--json")[1]) == {"hub": None, "runner": None, "plugins": []}
    status, out, _ = run("doctor", "--json")
    assert (status, json.loads(out)["failed"]) == (1, "daemons")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("files", "command", "remedy"),
    [
        ([], "status", "Start it with `gatepost up`."),
        (["device/enrolment.json"], "status", "Start it with `gatepost runner`."),
        (["device/enrolment.json"], "plugin list", "Start it with `gatepost runner`."),
        (["hub/daemon.lock", "device/daemon.lock"], "token list", "Start it with `gatepost hub`"),
        (["hub/daemon.lock"], "plugin list", "Run this on a device"),
        (["hub/daemon.lock", "device/enrolment.json"], "doctor", "Start it with `gatepost up`."),
    ],
)
def test_the_daemon_to_start_is_the_one_that_the_home_is_for(run, tmp_path, files, command, remedy):
    for file in files:
        (path := tmp_path / "home/stable" / file).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert remedy in "".join(run(*command.split())[1:])


def test_a_closed_input_is_no_terminal_and_a_narrow_encoding_no_error(machines):
    machine = machines(env={"PYTHONIOENCODING": "latin-1"})
    script = '"$0" plugin add a -- true <&-; GATEPOST_HOME=$GATEPOST_HOME/门 "$0" status'
    done = subprocess.run(["sh", "-c", script, machine.program], env=machine.env, capture_output=True)
    assert done.returncode == 0 and b"(confirmation_needed)" in done.stderr and b"/\\u95e8" in done.stdout


def test_status_imports_nothing_heavy(machines):
    script = "import sys; from gatepost.daemon.admin.cli import run; run(['status']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], env=machines().env, capture_output=True, text=True).stdout
    assert "msgspec" in loaded.split()
    assert not {"trio", "rich", "httpx", "psycopg", "structlog", "nacl", "jsonschema_rs"} & set(loaded.split())
