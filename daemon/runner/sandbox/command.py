"""Turns a command line into a record that starts the same program later, from a service and inside the sandbox.

The program is followed to all that runs it: through a version manager's shim, links, a script's first line, a virtual
environment's base interpreter and a package's `node_modules`. Each step adds the folders that it needs.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from gatepost.protocol.errors import Code, Refusal

from .places import SYSTEM, is_broad, links_to, real, within
from .shims import behind_shim

NODE_SUFFIXES = {".js", ".mjs", ".cjs", ".ts"}
_SHELLS = {"sh", "bash", "dash", "zsh"}
_CODE_FOLDERS = ("bin", "lib", "lib64", "libexec")
_SUPPORT_FOLDERS = ("include", "share", "ssl", "conf")


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Part of a plugin's record. It never leaves the device."""

    program: str  # Absolute, with its links kept: a virtual environment's `python` is one.
    arguments: tuple[str, ...] = ()
    path: str = os.defpath  # The provider's PATH.
    runtime: tuple[str, ...] = ()  # What it must read in order to run, besides the system's folders.
    links: tuple[tuple[str, str], ...] = ()  # The symbolic links that lead there, each with its text.

    @property
    def argv(self) -> tuple[str, ...]:
        return self.program, *self.arguments


def resolve_command(argv: Sequence[str], cwd: Path | str, path: str) -> Command:
    """Finds a command as the owner's shell would, in `cwd` with `path` as PATH. Refuses with COMMAND_NOT_FOUND.

    It reads files and may ask a version manager, so call it in a thread.
    """
    _check_words(argv)
    search = _Search(Path(cwd).absolute(), path)
    return search.command(search.require(argv[0]), argv, words_of(argv)[1:])


def resolve_bundled(argv: Sequence[str], path: str, state: Path) -> Command:
    """As `resolve_command`, for a command that its owner did not write, and whose runtime they are not shown.

    Only installed programs are followed, so nothing in a bundle can add to what its provider may read. Bundles
    are kept in `state`, which may itself lie in a system folder.
    """
    _check_words(argv)
    search, program = _Search(Path("/"), path), Path(argv[0])
    if search.is_installed(argv[0], state):
        program = search.require(argv[0])
    elif not shutil.which(program):
        raise Refusal(Code.COMMAND_NOT_FOUND, f"`{program.name}` was not found, or is not executable.")
    elif (interpreter := _interpreter_of(program)) and search.is_installed(interpreter, state):
        search.require(interpreter)
    return search.command(program, argv, [word for word in words_of(argv)[1:] if re.fullmatch(r"[\w.+-]+", word)])


def _check_words(argv: Sequence[str]) -> None:
    if not argv or any("\0" in word for word in argv):
        raise Refusal(Code.COMMAND_NOT_FOUND, "The command is empty or holds a NUL character.")


def words_of(argv: Sequence[str]) -> list[str]:
    """A command's words, with the script of `sh -c SCRIPT` split into its own."""
    if len(argv) > 2 and Path(argv[0]).name in _SHELLS and re.fullmatch(r"-[a-z]*c", argv[1]):
        script = shlex.shlex(argv[2], posix=True, punctuation_chars=True)
        script.whitespace_split = True
        with suppress(ValueError):  # The shell will report its own syntax error.
            return [argv[0], *script, *argv[3:]]
    return list(argv)


def package_of(script: Path) -> Path | None:
    """The Node package that a file belongs to."""
    return next((folder for folder in script.parents if os.path.isfile(folder / "package.json")), None)


def _expand_home(argument: str) -> str:
    """A provider has a home folder of its own, so it would take the owner's `~` to mean another place."""
    if match := re.fullmatch(r"(--[\w-]+=)?(~(?:/.*)?)", argument):
        expanded = os.path.expanduser(match[2])
        if os.path.exists(os.path.dirname(expanded)):
            return (match[1] or "") + expanded
    return argument


class _Search:
    def __init__(self, cwd: Path, path: str) -> None:
        self.cwd = cwd
        self.path = [os.path.normpath(cwd / entry) for entry in (path or os.defpath).split(os.pathsep) if entry]
        self.runtime: set[Path] = set()
        self.links: dict[Path, str] = {}
        self._followed: set[Path] = set()

    def command(self, program: Path, argv: Sequence[str], words: list[str]) -> Command:
        """`words` are those of its arguments that may name other programs or code."""
        if program.name in _SHELLS or program.name == "env":
            for word in words:
                self.include(word)
        self._follow_tools([program.name, *words])
        needed = [folder for folder in self.runtime if not within(folder, self.runtime - {folder})]
        return Command(
            str(program),
            tuple(map(_expand_home, argv[1:])),
            os.pathsep.join(dict.fromkeys(self.path)),
            tuple(sorted(str(folder) for folder in needed if not within(folder, SYSTEM))),
            tuple(sorted((str(link), text) for link, text in self.links.items())),
        )

    def is_installed(self, name: str, state: Path) -> bool:
        """Whether it could only be a program of the system's, of the owner's PATH, or Gatepost's own interpreter."""
        if "/" not in name or name == sys.executable:
            return True
        folder = Path(os.path.normpath(name)).parent
        return (str(folder) in self.path or within(folder, SYSTEM)) and not within(real(folder), [real(state)])

    def require(self, name: str) -> Path:
        if program := self.include(name):
            return program
        if os.path.isfile(self.cwd / os.path.expanduser(name)):
            raise Refusal(
                Code.COMMAND_NOT_FOUND,
                f"`{name}` is a file, but not one that can be run by that name.",
                "Name its interpreter before it, or make it executable and give its path.",
            )
        raise Refusal(Code.COMMAND_NOT_FOUND, f"`{name}` was not found.")

    def include(self, name: str) -> Path | None:
        """Adds a program and what it needs, if there is one of that name."""
        located = os.path.normpath(self.cwd / os.path.expanduser(name)) if "/" in name else name
        found = shutil.which(located, path=os.pathsep.join(self.path))
        if found is None:
            return None
        program = self._behind_shim(Path(found))
        if program not in self._followed:
            self._followed.add(program)
            self._follow(program)
        return program

    def _follow_tools(self, words: list[str]) -> None:
        """Adds what package runners and interpreters go on to look for."""
        names = {Path(word).name for word in words}
        if names & {"npx", "npm", "pnpm", "yarn", "bunx"}:
            self._add_modules(self.cwd)
        if names & {"uv", "uvx"}:
            self.include("uv")
            self.include("python3")
            data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
            pythons = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
            self._add(pythons)
            # On PATH, uv finds them and can still download others into the plugin's own folder.
            self.path += sorted(map(str, pythons.glob("*/bin")), reverse=True)
        for word in words:
            named = self.cwd / os.path.expanduser(word.rpartition("=")[2])
            if "uv" in names:
                self._add_environment((self.cwd if word == "run" else named) / ".venv")
            if os.path.isfile(named) and (real(named).suffix in NODE_SUFFIXES or "node_modules" in named.parts):
                self._add_modules(real(named).parent)

    def _behind_shim(self, program: Path) -> Path:
        if program.parent.name != "shims":
            return program
        if (chosen := behind_shim(program, self.cwd)) is None:
            self._add(program.parent.parent)
            return program
        shims = str(program.parent)
        self.path.insert(self.path.index(shims) if shims in self.path else 0, str(chosen.parent))
        return chosen

    def _follow(self, program: Path) -> None:
        target = real(program)
        self._add(program)
        if str(program.parent) in self.path:
            self._add(program.parent)
        for step in (program, *links_to(program), target):
            self._add_environment(step.parent.parent)
        if "node_modules" in (*program.parts, *target.parts):
            self._add_modules(program.parent)
            self._add_modules(target.parent)
            if package := package_of(target):  # `npm link` and workspaces keep it outside node_modules.
                self._add(package)
        elif target.parent.name == "bin":
            self._add_prefix(target.parent.parent)
        if interpreter := _interpreter_of(target):
            beside = program.parent / interpreter  # An nvm `npx` named by its full path needs the `node` next to it.
            if "/" not in interpreter and beside.exists() and str(program.parent) not in self.path:
                self.path.insert(0, str(program.parent))
            if not self.include(interpreter):
                raise Refusal(Code.COMMAND_NOT_FOUND, f"`{program.name}` needs `{interpreter}`, which was not found.")

    def _add_prefix(self, prefix: Path) -> None:
        # Never the prefix itself: ~/.cargo and ~/.local keep credentials beside their programs.
        for name in _CODE_FOLDERS if is_broad(prefix) else (*_CODE_FOLDERS, *_SUPPORT_FOLDERS):
            self._add(prefix / name)

    def _add_environment(self, folder: Path) -> None:
        if not os.path.isfile(folder / "pyvenv.cfg") or folder in self._followed:
            return
        self._followed.add(folder)
        self._add(folder / "pyvenv.cfg")
        self._add_prefix(folder)
        self.include(str(folder / "bin/python"))
        if base := re.search(r"^home *= *(.+)$", os.fsdecode((folder / "pyvenv.cfg").read_bytes()), re.MULTILINE):
            self._add_prefix(Path(base[1].strip()).parent)
        # Editable installs name their source in a path file, or in the table of setuptools' import hook.
        for packages in folder.glob("lib/python*/site-packages"):
            for file in (*packages.glob("*.pth"), *packages.glob("__editable__*_finder.py")):
                for line, quoted in re.findall(r"^(/.+)$|: '(/[^']+)'", os.fsdecode(file.read_bytes()), re.MULTILINE):
                    self._add(Path(line or quoted))

    def _add_modules(self, start: Path) -> None:
        """Node looks for packages in every folder above a file."""
        for folder in (start, *start.parents):
            if os.path.isdir(folder / "node_modules"):
                self._add(folder / "node_modules")
                self._add(folder / "package.json")

    def _add(self, path: Path) -> None:
        if os.path.exists(path) and not is_broad(path):
            self.runtime.add(real(path))
            self.links |= links_to(path)


def _interpreter_of(program: Path) -> str | None:
    try:
        with program.open("rb") as file:
            head = os.fsdecode(file.read(1024))
    except PermissionError:  # A program may be executable and not readable, but a script may not.
        return None
    words = head[2:].partition("\n")[0].split() if head.startswith("#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None
