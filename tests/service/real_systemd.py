"""The services under a real systemd. It needs root, so `make test-systemd` runs it and `make test` does not."""

import json

from tests.support.machine import booted_machine, eventually

HOME = "/var/lib/gatepost"
SERVER = """
import os
from gatepost.plugin import Plugin

plugin = Plugin("probe")

@plugin.read
def look(path: str) -> str:
    "Says whether a path is there, and what the secret's length is."
    return f"{os.path.exists(path)} {len(os.environ['KEY'])}"

plugin.run()
"""


def test_system_services_serve_a_sandboxed_call_and_come_back_after_kill_9_and_a_restore():
    with booted_machine() as machine:

        def gatepost(*words, env=(), **options):
            return json.loads(machine.run("env", *env, "gatepost", "--json", *words, **options))

        def unit(role, name):
            return machine.run("systemctl", "show", "--value", "-p", name, f"gatepost-{role}").strip()

        def look(path):
            env = [f"GATEPOST_URL={agent['mcp_url']}", f"GATEPOST_TOKEN={agent['token']}"]
            result = gatepost("call", "probe__look", json.dumps({"path": path}), env=env, check=False)
            return None if result.get("isError") or "content" not in result else result["content"][0]["text"]

        machine.run("gatepost", "service", "install", "hub", "--system")
        code = gatepost("pair")["code"]
        machine.run("gatepost", "service", "install", "runner", "--system", "--enroll", code, "--name", "server")
        eventually(lambda: gatepost("status")["runner"]["link"] == "connected")

        # The service's own PATH does not hold this `python`.
        machine.run("tee", "/srv/probe.py", input=SERVER)
        gatepost("plugin", "add", "probe", "--secret", "KEY", "--yes", "--", "python", "/srv/probe.py", input="12345\n")
        agent = gatepost("token", "create", "agent")
        assert look("/srv/probe.py") == "True 5"
        assert look(f"{HOME}/stable/hub") == look("/run/credentials/gatepost-runner.service") == "False 5"
        assert "systemd credential" in json.dumps(gatepost("status"))

        for role in ("hub", "runner"):
            pid = unit(role, "MainPID")
            machine.run("systemctl", "reload", f"gatepost-{role}")
            eventually(lambda: look("/srv/probe.py"))
            assert unit(role, "MainPID") == pid
            machine.run("systemctl", "kill", "--kill-who=main", "--signal=KILL", f"gatepost-{role}")
            eventually(lambda role=role: (unit(role, "NRestarts"), unit(role, "SubState")) == ("1", "running"))
            assert eventually(lambda: look("/srv/probe.py")) == "True 5"

        as_its_user = "setpriv", "--reuid=gatepost", "--regid=gatepost", "--clear-groups", "env", f"HOME={HOME}"
        machine.run("install", "-d", "-m", "700", "-o", "gatepost", "/var/backups/gatepost")
        machine.run(*as_its_user, "gatepost", "backup", "/var/backups/gatepost/hub.zip")
        machine.run("systemctl", "stop", "gatepost-hub")
        machine.run(*as_its_user, "gatepost", "restore", "/var/backups/gatepost/hub.zip", "--yes")
        machine.run("systemctl", "start", "gatepost-hub")
        assert look("/srv/probe.py") is None
        gatepost("confirm", "all", "--yes")
        assert eventually(lambda: look("/srv/probe.py")) == "True 5"

        for role in ("runner", "hub"):
            machine.run("systemctl", "stop", f"gatepost-{role}")
            assert (unit(role, "Result"), unit(role, "ExecMainStatus")) == ("success", "0")
            machine.run("gatepost", "service", "uninstall", role, "--system")
        assert machine.run("sh", "-c", "find /proc -maxdepth 1 -user gatepost") == ""
