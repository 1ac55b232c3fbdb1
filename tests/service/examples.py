"""The service files in conf/. `python -m tests.service.examples` writes them again."""

from pathlib import Path

from gatepost.daemon.home import Home
from gatepost.daemon.service import launchd, systemd
from gatepost.daemon.service.definition import Service

CONF = Path(__file__).resolve().parents[2] / "conf"
PROGRAM = "/opt/gatepost/bin/gatepost"
_KINDS = [
    ("systemd/system", systemd, systemd.SYSTEM_HOME, "gatepost"),
    ("systemd/user", systemd, Path("/home/USER/.local/state/gatepost"), None),
    ("launchd/daemons", launchd, launchd.SYSTEM_HOME, "gatepost"),
    ("launchd/agents", launchd, Path("/Users/USER/Library/Application Support/gatepost"), None),
]


def examples():
    for folder, manager, root, user in _KINDS:
        for role in ("hub", "runner"):
            service = Service(role, (PROGRAM,), Home(root, "stable"), user)
            yield CONF / folder / manager.file(service).name, manager.render(service)


if __name__ == "__main__":
    for path, text in examples():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
