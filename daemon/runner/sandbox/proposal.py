"""Guesses, from a command's arguments, the grants that its owner means it to have."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from .command import NODE_SUFFIXES, package_of, words_of
from .grants import Grants
from .places import SYSTEM, gatepost_code, is_broad, real, startup_folders, within

_DATABASE_SUFFIXES = {".db", ".sqlite", ".sqlite3", ".duckdb"}
_NOT_FILES = {Path("/dev", name) for name in ("null", "zero", "stdin", "stdout", "stderr", "random", "urandom")}
_BEFORE_PATH = re.compile(r"^(?:[\w-]+=)?(?:(?:file|unix)://|sqlite:///)?")

_Kind = Literal["read", "write", "dev"]


def propose_grants(argv: Sequence[str], cwd: Path | str) -> Grants:
    """Files are read, with the code that a script imports. Folders are written, as is a database's folder.

    Sockets and hardware are `dev`. The home folder is proposed only when an argument names it.
    """
    words = words_of(argv)
    found: dict[_Kind, set[Path]] = {"read": set(), "write": set(), "dev": set()}
    fixed = [real(path) for path in (*SYSTEM, *gatepost_code(), *startup_folders())]
    read_only = bool({"--read-only", "--readonly"} & set(words))
    for kind, path in _needs(words, Path(cwd).absolute()):
        if kind == "write" and (read_only or path == Path("/") or within(real(path), fixed)):
            kind = "read"
        found[kind].add(path)
    write = {path for path in found["write"] if not within(path, found["write"] - {path})}
    read = {path for path in found["read"] if not within(path, write | found["read"] - {path})}
    return Grants(_listed(read), _listed(write), _listed(found["dev"]))


def _listed(paths: set[Path]) -> tuple[str, ...]:
    return tuple(sorted(map(str, paths)))


def _needs(words: list[str], cwd: Path) -> Iterator[tuple[_Kind, Path]]:
    if not words:
        return
    if "/" in words[0] and Path(words[0]).suffix in {".py", *NODE_SUFFIXES}:
        yield from _needs_of(_absolute(words[0], cwd))
    uv_project = Path(words[0]).name == "uv" and "run" in words and (cwd / "pyproject.toml").is_file()
    if uv_project and not is_broad(cwd) and not any(word.startswith(("--directory", "--project")) for word in words):
        yield "write", cwd  # uv keeps the project's environment and lock file there.
    for before, word in pairwise(words):
        if before == "-m":
            module = cwd / word.partition(".")[0]
            if (os.path.isdir(module) or os.path.isfile(f"{module}.py")) and not is_broad(cwd):
                yield "read", cwd
        elif (text := _BEFORE_PATH.sub("", word)) and "\0" not in text:
            yield from _needs_of(_absolute(text, cwd))


def _absolute(text: str, cwd: Path) -> Path:
    return Path(os.path.normpath(cwd / os.path.expanduser(text)))


def _needs_of(path: Path) -> Iterator[tuple[_Kind, Path]]:
    if path in _NOT_FILES or path.is_relative_to("/proc"):
        return
    if os.path.isdir(path):
        yield "write", path
    elif path.suffix in _DATABASE_SUFFIXES and os.path.isdir(path.parent) and not is_broad(path.parent):
        yield "write", path.parent  # Its journal is made beside it.
    elif os.path.isfile(path):
        yield ("write" if path.suffix in _DATABASE_SUFFIXES else "read"), path
        if (code := _code_around(real(path))) and not is_broad(code):
            yield "read", code
    elif os.path.exists(path):
        yield "dev", path


def _code_around(script: Path) -> Path | None:
    if script.suffix in NODE_SUFFIXES:
        return package_of(script)
    if script.suffix == ".py":
        # Its folder may well be Downloads, so it is proposed only when the script imports from it.
        source = script.read_bytes() if os.access(script, os.R_OK) else b""
        for name in re.findall(rb"^[ \t]*(?:from|import) +(\w+)", source, re.MULTILINE):
            module = script.parent / name.decode()
            if os.path.isdir(module) or os.path.isfile(f"{module}.py"):
                return script.parent
    return None
