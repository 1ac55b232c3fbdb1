"""Enforces a view on macOS with `sandbox-exec`. In its profiles the last matching rule wins."""

from pathlib import Path

from .mechanism import Confinement
from .view import Access, View

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.logd"))"""
_NETWORK = """\
(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd") (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_RULES = {
    Access.HIDDEN: ["deny file-read-data file-read-xattr file-write* network-outbound"],
    Access.READ: ["allow file-read* file-read-data file-map-executable", "deny file-write*"],
    Access.WRITE: ["allow file-read* file-read-data file-map-executable file-write*"],
    Access.DEVICE: ["allow file-read* file-read-data file-write* file-ioctl network-outbound"],
}


class Seatbelt:
    def describe(self) -> str:
        return "sandbox-exec: files, network and host sockets are confined; a detached process can outlive the runner"

    def check(self, view: View) -> None:
        """A profile can express every view."""

    def confine(self, view: View, cwd: Path) -> Confinement:
        lines = [_BASE, *([_NETWORK] if view.network else [])]
        paths: list[Path] = []

        def parameter(path: Path) -> str:  # A path is never written into the profile, so none needs quoting.
            paths.append(path)
            return f'(param "P{len(paths) - 1}")'

        for path, access in sorted(view.entries.items()):
            lines += [f"({rule} (subpath {parameter(path)}))" for rule in _RULES[access]]
        for folder in view.at_least(Access.WRITE):  # Renaming a folder would carry a protected one out of its rule.
            above = {parent for protected in view.exceptions(folder) for parent in protected.parents}
            lines += [f"(deny file-write-unlink (literal {parameter(path)}))" for path in sorted(above)]
        definitions = [word for index, path in enumerate(paths) for word in ("-D", f"P{index}={path}")]
        return Confinement(around_provider=(PROGRAM, "-p", "\n".join(lines), *definitions))
