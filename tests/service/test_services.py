"""The files and the commands, with stand-ins for systemctl and launchctl. real_systemd.py runs the real one."""

import json
import os
import plistlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gatepost.daemon.admin.cli import run
from gatepost.daemon.home import Home
from gatepost.daemon.service import installation, launchd, systemd
from gatepost.daemon.service.definition import Service
from gatepost.daemon.service.notify import notify, watchdog_interval
from gatepost.daemon.settings import SYSTEM_HOME
from gatepost.protocol.errors import Code, Refusal
from tests.service.examples import examples
from tests.support.outside import program


def script(path, body):
    path.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >> "{path.parent}/calls"\n{body}\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """A user's machine in tmp_path, and what has been run on it."""
    for name, value in [("HOME", tmp_path), ("PATH", tmp_path), ("GATEPOST_HOME", tmp_path / "state")]:
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    script(tmp_path / "systemctl", "")
    monkeypatch.setattr(installation, "this_manager", lambda: systemd)
    monkeypatch.setattr(installation, "this_program", lambda: (str(tmp_path / "gatepost"),))
    script(tmp_path / "gatepost", "")
    (tmp_path / "calls").touch()
    return lambda: (tmp_path / "calls").read_text().splitlines()


def test_conf_holds_what_install_writes():
    for path, text in examples():
        assert path.read_text() == text, "Run `python -m tests.service.examples`."


@pytest.mark.parametrize("user", [None, "gatepost", "root"])
def test_systemd_accepts_the_units_and_would_notice_a_typo(tmp_path, user):
    odd = tmp_path / "my 100% 长"
    odd.mkdir()
    units = []
    for role in ("hub", "runner"):
        for channel, root in [("stable", systemd.SYSTEM_HOME), ("beta", odd)]:
            service = Service(role, (script(odd / "gatepost", ""),), Home(root, channel), user)
            units.append(tmp_path / f"{service.name}.service")
            units[-1].write_text(systemd.render(service))
    verify = [program("systemd-analyze"), "verify", "--recursive-errors=no", *units]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    units[0].write_text(units[0].read_text().replace("WatchdogSec", "WatchdogSecs"))
    assert "WatchdogSecs" in subprocess.run(verify, capture_output=True, text=True).stderr


def test_the_cli_looks_where_a_system_service_lives():
    assert installation.this_manager().SYSTEM_HOME == SYSTEM_HOME


def test_a_plist_keeps_any_path_as_text():
    root = Path("/Users/a&b/<x> 长")
    job = plistlib.loads(launchd.render(Service("hub", ("/a b/gatepost",), Home(root, "rc"), "me")).encode())
    assert job["ProgramArguments"] == ["/a b/gatepost", "hub"]
    assert job["EnvironmentVariables"] == {"GATEPOST_HOME": str(root), "GATEPOST_CHANNEL": "rc"}
    assert (job["Label"], job["UserName"], job["KeepAlive"]) == ("gatepost-hub-rc", "me", True)


def test_a_path_cannot_add_a_line_to_a_unit():
    with pytest.raises(Refusal, match="cannot name"):
        systemd.render(Service("hub", ("/gatepost",), Home(Path("/x\nUser=root"), "stable"), "me"))


def test_install_enrols_then_starts_and_uninstall_keeps_the_state(calls, tmp_path, capsys):
    assert run(["service", "install", "runner", "--enroll", "CODE", "--name", "laptop", "--json"]) == 0
    unit = Path(json.loads(capsys.readouterr().out)["file"])
    assert unit == tmp_path / ".config/systemd/user/gatepost-runner.service"
    assert f"GATEPOST_HOME={tmp_path}/state" in unit.read_text()
    assert calls()[-4:] == [
        "gatepost enroll --json --name=laptop -- CODE",
        "systemctl --user daemon-reload",
        "systemctl --user enable gatepost-runner",
        "systemctl --user restart gatepost-runner",
    ]
    assert run(["service", "uninstall", "runner"]) == 0
    assert "systemctl --user disable --now gatepost-runner" in calls()
    assert (unit.exists(), (tmp_path / "state").exists()) == (False, True)
    assert run(["service", "uninstall", "runner"]) == 1


def test_install_names_the_settings_that_the_service_will_not_see(calls, monkeypatch, capsys):
    monkeypatch.setenv("GATEPOST_PORT", "9000")
    assert run(["service", "install", "hub"]) == 0
    assert "does not see GATEPOST_PORT." in capsys.readouterr().err


def test_a_pairing_code_is_not_spent_where_systemd_is_absent(calls, tmp_path, capsys):
    script(tmp_path / "systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    assert run(["service", "install", "runner", "--enroll", "CODE"]) == 1
    assert "Failed to connect to bus" in capsys.readouterr().err
    assert not any("enroll" in call for call in calls())


def test_nothing_is_installed_without_an_enrolment(calls, tmp_path, capsys):
    script(tmp_path / "gatepost", """[ $1 != enroll ] || ! echo '{"code": "pairing_invalid", "message": "Used."}'""")
    Home(tmp_path / "state", "stable").device.mkdir(parents=True)  # As a failed enrolment leaves it.
    for options, code in [([], Code.NOT_ENROLLED), (["--enroll", "CODE"], Code.PAIRING_INVALID)]:
        assert run(["service", "install", "runner", "--json", *options]) == 1
        assert json.loads(capsys.readouterr().out)["code"] == code
    assert not list(tmp_path.rglob("*.service"))


def test_print_changes_nothing(calls, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("GATEPOST_HOME")
    assert run(["service", "install", "runner", "--system", "--user", "tools", "--print"]) == 0
    assert {"User=tools", "StateDirectory=gatepost"} <= set(capsys.readouterr().out.splitlines())
    assert calls() == []


@pytest.mark.parametrize(
    "words", [["hub", "--enroll=x"], ["runner", "--user=x"], ["runner", "--name=x"], ["hub", "--system", "--user=a\nb"]]
)
def test_misuse_is_refused(calls, words):
    assert run(["service", "install", "--print", *words]) == 2


def test_launchd_replaces_a_job_that_is_loaded(calls, tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "this_manager", lambda: launchd)
    loaded = tmp_path / "loaded"
    script(
        tmp_path / "launchctl",
        f'case "$*" in bootstrap*) [ ! -s {loaded} ] && echo 1 > {loaded};; bootout*) : > {loaded};;\n'
        f"print*gatepost-hub) [ -s {loaded} ];; esac",
    )
    assert [run(["service", "install", "hub"]) for _ in range(2)] == [0, 0]
    assert loaded.read_text()
    assert run(["service", "uninstall", "hub"]) == 0
    assert (loaded.read_text(), list(tmp_path.rglob("*.plist"))) == ("", [])


def test_notices_reach_systemd_and_never_raise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for address in ["notify", *([f"@gatepost-test-{os.getpid()}"] if sys.platform == "linux" else [])]:
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        notify("READY=0")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(address.replace("@", "\0"))
            notify("READY=1")
            assert manager.recv(100, socket.MSG_DONTWAIT) == b"READY=1"


def test_the_watchdog_is_for_the_main_process_alone(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "60000000")
    for pid, interval in [(os.getpid(), 30), (os.getppid(), None)]:
        monkeypatch.setenv("WATCHDOG_PID", str(pid))
        assert watchdog_interval() == interval


@pytest.mark.parametrize(("folder", "private"), [("/opt", True), ("/tmp", False), ("/var/tmp", False)])
def test_a_private_tmp_never_hides_the_hubs_own_program(folder, private):
    service = Service("hub", (f"{folder}/venv/bin/gatepost",), Home(systemd.SYSTEM_HOME, "stable"), "gatepost")
    assert ("PrivateTmp=yes" in systemd.render(service)) is private
