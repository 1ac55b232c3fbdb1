"""A throw-away machine with a real systemd as PID 1. It needs root, bubblewrap, util-linux and cgroup v2.

It has its own user, PID, mount, network, IPC, UTS and cgroup namespaces. Its root is an unprivileged uid of the host,
it sees the host's /usr, this checkout and its Python read-only, and it loads none of the host's units.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.support.outside import program

_FIRST_UID = 0x6A700000
_CHECKOUT = Path(__file__).resolve().parents[2]
_STUB = "[Unit]\nDefaultDependencies=no\n"
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/os-release": "ID=test\n",
    "etc/machine-id": "1" * 32 + "\n",
    "etc/systemd/system/service.d/log.conf": "[Service]\nStandardOutput=append:/var/log/%N\nStandardError=inherit\n",
    **{f"etc/systemd/system/{name}.target": _STUB for name in ("sysinit", "basic", "multi-user", "network-online")},
}
_BOOT = """
    mount -t proc proc /proc && mount -t tmpfs -o mode=755 run /run && mount -t tmpfs -o mode=755 sys /sys &&
    mkdir -p /sys/fs/cgroup && mount -t cgroup2 cgroup2 /sys/fs/cgroup && mount --make-rshared / &&
    exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system /usr/lib/systemd/systemd --unit=multi-user.target
"""


class Machine:
    def __init__(self, root, init):
        self.root, self._init = root, init

    def run(self, *command, check=True, **options):
        """Runs a command there as root, and gives its standard output."""
        done = subprocess.run(
            ["nsenter", "--all", f"--target={self._init}", "--", *map(str, command)],
            capture_output=True,
            text=True,
            env={"PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin", "HOME": "/root"},
            **{"input": "", **options},
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def logs(self):
        return "\n".join(path.read_text() for path in (self.root / "var/log").glob("gatepost*"))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.1)
    return result


@contextmanager
def booted_machine():
    assert os.geteuid() == 0, "Booting systemd in namespaces needs root."
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="machine-")), "root")
        mounts = _lay_out(root)
        cgroup = stack.enter_context(_delegated_cgroup())
        # Each shell waits for a line: the first until it is in the cgroup, the second until its uids are mapped.
        command = ["sh", "-c", 'read _; exec "$@"', "sh", program("bwrap"), "--die-with-parent", *mounts]
        command += ["unshare", "--user", "--keep-caps", "sh", "-c", 'echo $$; read _; exec "$@"', "sh"]
        command += ["setpriv", "--reuid=0", "--regid=0", "--clear-groups", "--pdeathsig=KILL"]
        command += ["--inh-caps=-all", "--ambient-caps=-all", "unshare", "--pid", "--kill-child", "--mount", "--net"]
        command += ["--ipc", "--uts", "--cgroup", "sh", "-c", _BOOT]
        boot = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0))
        stack.callback(boot.kill)
        (cgroup / "cgroup.procs").write_text(str(boot.pid))
        boot.stdin.write(b"\n")
        parent = psutil.Process(int(boot.stdout.readline()))
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{parent.pid}/{name}").write_text(f"0 {_FIRST_UID} 65536")
        boot.stdin.write(b"\n")
        (init,) = eventually(lambda: [child for child in parent.children() if child.name() == "systemd"])
        machine = Machine(root, init.pid)
        eventually(lambda: machine.run("systemctl", "is-system-running", check=False) == "running\n")
        stack.callback(lambda: print(machine.logs()))  # pytest shows this if the test fails.
        yield machine


def _lay_out(root):
    """Makes the machine's own files, and gives bubblewrap's mounts for the rest."""
    shared = dict.fromkeys(map(Path, ["/usr", "/etc/ssl/certs", sys.base_prefix, sys.prefix, _CHECKOUT]))
    mounts = ["--bind", root, "/", "--dev", "/dev", "--bind", "/proc", "/proc", "--chdir", "/"]
    for name in ("bin", "sbin", "lib", "lib64"):
        mounts += ["--symlink", f"usr/{name}", f"/{name}"]
    for folder in shared:
        mounts += ["--ro-bind", folder, folder]
    for folder in (*shared, "/run", "/sys", "/tmp", "/root", "/srv", "/var/tmp", "/var/log", "/var/lib"):
        Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
    for name, text in _FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for path in (root, *root.rglob("*")):
        os.chown(path, _FIRST_UID, _FIRST_UID)
        path.chmod(0o1777 if path.name == "tmp" else 0o755 if path.is_dir() else 0o644)
    return mounts


@contextmanager
def _delegated_cgroup():
    (top, *_) = [part.mountpoint for part in psutil.disk_partitions(all=True) if part.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip()
    cgroup = Path(tempfile.mkdtemp(prefix="gatepost-test-", dir=top + own))
    try:
        cgroup.chmod(0o755)
        for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
            os.chown(cgroup / name, _FIRST_UID, _FIRST_UID)
        yield cgroup
    finally:
        eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
