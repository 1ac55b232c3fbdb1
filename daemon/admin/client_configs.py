"""Finds the MCP servers in the config of Claude Desktop, Claude Code, Cursor, VS Code or Codex."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import json5

from gatepost.protocol.errors import Code, Refusal

from .client_entries import Entry, Question, Scope, Skipped, Unusable, make_entry, read_text

__all__ = ["Entry", "Question", "Skipped", "read_servers"]

_LONGEST_NAME = 32
_LARGEST_JSON5 = 1 << 20  # json5 is slow. People edit small files; the large ones are written by programs.
_ROOT_KEYS = ("mcpServers", "servers", "mcp_servers")


def read_servers(path: Path, environ: Mapping[str, str]) -> list[Entry | Skipped]:
    """One item for each server, in the file's order. Names are distinct.

    Raises `file_invalid` only if the file as a whole cannot be understood.
    """
    path = path.absolute()
    tables = list(_tables(_parse(path), Scope(path, environ, _workspace(path, environ))))
    if not tables:
        raise Refusal(
            Code.FILE_INVALID,
            f"{path} lists no MCP servers: it has no table called {', '.join(_ROOT_KEYS)} or mcp.servers.",
            "Give the file in which your client keeps them.",
        )
    items: list[Entry | Skipped] = []
    for servers, scope in tables:
        for title, server in servers.items():
            try:
                items.append(make_entry(title, server, scope))
            except Unusable as reason:
                items.append(Skipped(title, scope.project, str(reason)))
    return _named(items)


def _parse(path: Path) -> Any:
    try:
        text = read_text(path)
        return tomllib.loads(text) if path.suffix.lower() == ".toml" else _parse_json(text or "{}")
    except Unusable as error:
        raise Refusal(Code.FILE_INVALID, str(error)) from None
    except (ValueError, RecursionError) as error:
        cause = str(error).replace("<string>:", "line ", 1)  # json5's name for its input.
        raise Refusal(Code.FILE_INVALID, f"{path} cannot be understood: {cause}") from None


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if len(text) > _LARGEST_JSON5:
            raise ValueError(f"{error}. Past {_LARGEST_JSON5 >> 20} MiB, a file must be strict JSON.") from None
    return json5.loads(text)


def _workspace(path: Path, environ: Mapping[str, str]) -> Path | None:
    """The project that the file belongs to. A config for the whole account has none."""
    if path.name == ".mcp.json":
        return path.parent
    folder = path.parent.parent
    if path.parent.name in (".vscode", ".cursor", ".codex") and folder != Path(environ.get("HOME", "")):
        return folder
    return None


def _tables(document: Any, scope: Scope) -> Iterator[tuple[dict[str, Any], Scope]]:
    document = _table(document)
    for section in (document, _table(document.get("mcp"))):  # VS Code's settings.json nests them.
        for key in (*_ROOT_KEYS, "mcp.servers"):
            if isinstance(servers := section.get(key), dict):
                inputs = _list(section.get("inputs") or section.get("mcp.inputs"))
                by_id = {str(item.get("id")): item for item in map(_table, inputs)}
                yield servers, replace(scope, inputs=by_id, expands=key != "mcp_servers")
    for folder, project in _table(document.get("projects")).items():
        if isinstance(servers := _table(project).get("mcpServers"), dict):
            disabled = _list(project.get("disabledMcpServers"))
            yield servers, replace(scope, workspace=Path(folder), project=folder, disabled=disabled)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _named(items: list[Entry | Skipped]) -> list[Entry | Skipped]:
    """A title that is already a valid name has first claim on it."""
    entries = [(position, item) for position, item in enumerate(items) if isinstance(item, Entry)]
    taken: set[str] = set()
    numbers: dict[str, Iterator[int]] = {}
    for position, entry in sorted(entries, key=lambda pair: _plugin_name(pair[1].title) != pair[1].title):
        name = stem = _plugin_name(entry.title)
        while name in taken:
            suffix = f"-{next(numbers.setdefault(stem, count(2)))}"
            name = stem[: _LONGEST_NAME - len(suffix)] + suffix
        taken.add(name)
        items[position] = replace(entry, name=name)
    return items


def _plugin_name(title: str) -> str:
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", title) if not unicodedata.combining(letter))
    name = re.sub(r"_+", "_", re.sub(r"[^A-Za-z0-9_-]+", "-", unaccented)).strip("-_")
    if len(name) > _LONGEST_NAME and "/" in title:  # github.com/owner/repo says most at its end.
        return _plugin_name(title.rstrip("/").rpartition("/")[2])
    return name[:_LONGEST_NAME].rstrip("-_") or "server"
