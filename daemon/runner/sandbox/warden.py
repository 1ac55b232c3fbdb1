"""The small process between the runner and each provider. It is run as a script, with the standard library alone.

It reads a plan from its lifeline, a socket whose other end only the runner holds. The provider's arguments and secrets
travel in that plan, so they are in no launcher's arguments or environment. It forks; the child confines itself and
becomes the provider. When the provider ends or the lifeline closes, the warden ends every descendant. The kernel closes
the lifeline however the runner dies, whereas a parent-death signal would follow the thread that happened to spawn.

On Linux orphans are handed to the warden, so neither `setsid` nor a double fork leaves its tree.

It answers in lines: `pid N`, then `running`, or `failed STEP ERRNO` before that.
"""

import ctypes
import marshal
import os
import select
import signal
import struct
import sys
import time

_AFTER_END_OF_INPUT = 0.3  # Seconds that a provider has to leave by itself,
_AFTER_TERM = 1.0  # and that the tree has after SIGTERM.

_LINUX = sys.platform == "linux"
_PARENT_DEATH_SIGNAL, _DUMPABLE, _SECCOMP, _SUBREAPER, _NO_NEW_PRIVILEGES = 1, 4, 22, 36, 38
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), function)
    return result


def _set(option: int, value: int, detail: int | bytes = 0) -> None:
    _call("prctl", option, value, detail, 0, 0)


def _confine(ruleset: bytes, rules: tuple[tuple[bytes, int], ...], seccomp: bytes) -> None:
    _set(_NO_NEW_PRIVILEGES, 1)
    if ruleset:
        handle = _call("syscall", _CREATE_RULESET, ruleset, len(ruleset), 0)
        for path, rights in rules:
            try:
                beneath = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError):  # With no rule it stays out of reach.
                continue
            _call("syscall", _ADD_RULE, handle, 1, struct.pack("=Qi", rights, beneath), 0)
            os.close(beneath)
        _call("syscall", _RESTRICT_SELF, handle, 0)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # Root keeps its id and loses its powers.
    program = ctypes.create_string_buffer(seccomp)
    _set(_SECCOMP, 2, struct.pack("HP", len(seccomp) // 8, ctypes.addressof(program)))


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    found = [os.getpid()]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class _Tree:
    def __init__(self, provider: int, signals: int) -> None:
        self.provider = provider
        self.signals = signals
        self.status: int | None = None

    def reap(self) -> bool:
        """Collects the dead, and says whether anything still lives."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.provider:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def watch(self, lifeline: int) -> None:
        """Returns when the provider has ended, or should."""
        waiting = select.poll()  # The lifeline keeps the runner's number for it, which may be too high for select().
        waiting.register(lifeline, select.POLLIN)
        waiting.register(self.signals, select.POLLIN)
        while self.reap() and self.status is None:
            if lifeline in dict(waiting.poll()) or set(os.read(self.signals, 4096)) != {signal.SIGCHLD}:
                return

    def linger(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.reap() and (left := deadline - time.monotonic()) > 0:
            if select.select([self.signals], [], [], left)[0]:
                os.read(self.signals, 4096)

    def send(self, number: int) -> None:
        for pid in _descendants() if _LINUX else [-self.provider]:
            try:
                os.kill(pid, number)
            except (ProcessLookupError, PermissionError):
                continue

    def end(self) -> None:
        if self.status is None:
            self.linger(_AFTER_END_OF_INPUT)
            self.send(signal.SIGTERM)
            self.linger(_AFTER_TERM)
        self.send(signal.SIGKILL)
        while self.reap():  # One may have forked between the listing and the signal.
            self.linger(0.02)
            self.send(signal.SIGKILL)


def main(lifeline: int) -> int:
    os.set_inheritable(lifeline, False)
    with open(lifeline, "rb", closefd=False) as file:
        argv, environment, cwd, passed, ruleset, rules, seccomp = marshal.load(file)
    if _LINUX:
        _set(_SUBREAPER, 1)
        _set(_DUMPABLE, 0)  # The provider must not take over a process that is less confined than itself.
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_STOP_SIGNALS):
        signal.signal(number, lambda *_: None)

    executed, executing = os.pipe()  # Closed by the child's exec, or by its exit.
    provider = os.fork()
    if provider == 0:
        step = b"folder"
        try:
            os.write(lifeline, b"pid %d\n" % os.getpid())
            os.setsid()
            os.chdir(cwd)
            step = b"confine"
            if seccomp:
                _confine(ruleset, rules, seccomp)
            if _LINUX:
                _set(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
                signal.signal(number, signal.SIG_DFL)
            step = b"program"
            os.execve(argv[0], argv, environment)
        except OSError as error:
            os.write(lifeline, b"failed %s %d\n" % (step, error.errno or 0))
        finally:
            os._exit(127)

    for descriptor in (executing, 0, 1, *passed):
        os.close(descriptor)
    tree = _Tree(provider, signals)
    try:
        os.read(executed, 1)
        os.write(lifeline, b"running\n")
        tree.watch(lifeline)
    finally:
        tree.end()
    return tree.status or 0


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))
