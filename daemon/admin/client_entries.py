"""One server of a client's config, with its variables expanded and its secrets picked out."""

import io
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
from dotenv import dotenv_values

from .client_secrets import holds_secret, looks_secret, names_secret

_LARGEST_FILE = 256 << 20
_VARIABLE = re.compile(r"\$\{([^${}]*)\}")
_FROM_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Unusable(Exception):
    """Why an entry cannot become a plugin. It never quotes a value."""


@dataclass(frozen=True)
class Skipped:
    title: str
    project: str
    reason: str


@dataclass(frozen=True)
class Question:
    """A variable that only the user can fill in."""

    id: str
    """As written between the braces, such as `input:api-key`."""
    prompt: str
    hidden: bool = False
    default: str | None = None


@dataclass(frozen=True)
class Entry:
    """It has a command or a URL. Its title, notes and questions are a stranger's text: show them as inert."""

    name: str
    title: str
    """Its key in the file."""
    project: str
    """Set for a project's own server in ~/.claude.json."""
    command: tuple[str, ...] = field(repr=False)
    url: str | None = field(repr=False)
    cwd: str | None
    env: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secret: frozenset[str]
    """The names in `env` and `headers` whose values look secret. Vault all the values, and mask these."""
    originals: dict[str, str]
    """For each name in `secret`, where its value remains in clear: a file, or a variable of the environment."""
    questions: tuple[Question, ...]
    """Until `answered` fills them in, they stand in the other fields as `${id}`."""
    notes: tuple[str, ...]
    """What the user should know before saying yes."""

    def answered(self, answers: Mapping[str, str]) -> "Entry":
        """Takes answers by question id. Questions that get none remain."""
        filled = self._mapped(lambda text: _VARIABLE.sub(lambda found: answers.get(found[1], found[0]), text))
        secret = {name for name, value in (filled.env | filled.headers).items() if looks_secret(name, value)}
        questions = tuple(question for question in self.questions if question.id not in answers)
        return replace(filled, secret=self.secret | secret, questions=questions)

    def _mapped(self, change: Callable[[str], str]) -> "Entry":
        return replace(
            self,
            command=tuple(map(change, self.command)),
            url=self.url and change(self.url),
            cwd=self.cwd and change(self.cwd),
            env={name: change(value) for name, value in self.env.items()},
            headers={name: change(value) for name, value in self.headers.items()},
        )


@dataclass(frozen=True)
class Scope:
    """What surrounds a table of servers."""

    file: Path
    environ: Mapping[str, str]
    workspace: Path | None
    project: str = ""
    inputs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    disabled: Sequence[Any] = ()
    expands: bool = True
    """Codex takes `${...}` as plain text."""


_Scalar = str | bool | int | float


class _Server(msgspec.Struct):
    type: str | None = None
    command: str | None = None
    args: list[_Scalar] | None = None
    cwd: str | None = None
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = msgspec.field(default=None, name="envFile")
    env_vars: list[str] = []
    url: str | None = None
    headers: dict[str, _Scalar | None] | None = None
    http_headers: dict[str, _Scalar | None] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None
    enabled: bool = True
    disabled: bool = False


_LEFT_BEHIND = {
    ("headersHelper", "oauth", "auth"): "It signs in through the client ({}). Gatepost sends fixed headers only.",
    ("enabled_tools", "disabled_tools", "disabledTools"): "Its {} is not carried over. Use `gatepost tool set`.",
}


def make_entry(title: str, fields: Any, scope: Scope) -> Entry:
    """The entry, as yet under its title, or `Unusable`."""
    try:
        server = msgspec.convert(fields, _Server)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Unusable(f"It is malformed: {error}.") from None
    if server.disabled or not server.enabled or title in scope.disabled:
        raise Unusable("It is disabled in the client.")
    if server.type in ("sse", "ws", "websocket", "sdk"):
        raise Unusable(f"Its transport is {server.type}. Gatepost speaks stdio and Streamable HTTP.")
    notes = [note.format(key) for keys, note in _LEFT_BEHIND.items() for key in keys if fields.get(key)]
    entry = _Reader(server, scope, notes).entry(title)
    if re.search("[\0\ud800-\udfff]", "".join([*entry.command, entry.cwd or "", *entry.env, *entry.env.values()])):
        raise Unusable("It holds a NUL, or text that is not Unicode.")
    return entry


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise Unusable(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise Unusable(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _LARGEST_FILE:
        raise Unusable(f"{path} is larger than {_LARGEST_FILE >> 20} MiB.")
    return text


class _Reader:
    """Expands one server, and remembers where each value came from."""

    def __init__(self, server: _Server, scope: Scope, notes: list[str]) -> None:
        self._server, self._scope, self._notes = server, scope, notes
        self._questions: dict[str, Question] = {}
        self._sources: dict[str, str] = {}
        self._secret: set[str] = set()
        self._home = scope.environ.get("HOME") or str(Path.home())
        self._places = {"userHome": self._home, "pathSeparator": os.sep, "/": os.sep}
        if workspace := scope.workspace:
            self._places |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(workspace))
            self._places["workspaceFolderBasename"] = workspace.name

    def entry(self, title: str) -> Entry:
        server = self._server
        command: tuple[str, ...] = ()
        url, cwd, env, headers = None, None, {}, {}
        if server.url and (not server.command or server.type not in (None, "stdio")):
            url, headers = self._url(server.url), self._headers()
        elif server.command and server.command.strip():
            command, env = self._command(server.command.strip()), self._env()
            workspace = self._scope.workspace
            cwd = self._path(server.cwd) if server.cwd else str(workspace) if workspace else None
        else:
            raise Unusable("It has neither a command nor a URL.")
        secret = self._secret | {name for name, value in (env | headers).items() if looks_secret(name, value)}
        originals = {name: source for name, source in self._sources.items() if name in secret}
        questions, notes = tuple(self._questions.values()), tuple(self._notes)
        project = self._scope.project
        return Entry(
            title, title, project, command, url, cwd, env, headers, frozenset(secret), originals, questions, notes
        )

    def _command(self, command: str) -> tuple[str, ...]:
        words = [command, *map(_text, self._server.args or ())]
        if len(words) == 1 and not os.path.exists(command):  # Cursor takes a whole command line here.
            try:
                words = shlex.split(command)
            except ValueError as error:
                raise Unusable(f"Its command cannot be split into words: {error}.") from None
        if [word.lower() for word in words[:2]] == ["cmd", "/c"] and words[2:]:  # Windows needs this around npx.
            del words[:2]
        if self._scope.expands:
            words = [_VARIABLE.sub(self._fill_argument, word) for word in words]
        words = list(map(self._in_home, words))
        if holds_secret(words):
            self._notes.append("An argument may hold a secret. Arguments are not vaulted, so move it to `env`.")
        return tuple(words)

    def _url(self, template: str) -> str:
        url = self._expand(template.strip())
        if not re.match(r"(?i)https?://[^/\s]|\$\{", url):
            raise Unusable("Its URL is not an http:// or https:// address.")
        if holds_secret([url]):
            self._notes.append("Its URL may hold a secret. A URL is not vaulted, so move it to a header.")
        return url

    def _env(self) -> dict[str, str]:
        server, env = self._server, {}
        if server.env_file:
            file = Path(self._path(server.env_file))
            for name, value in dotenv_values(stream=io.StringIO(read_text(file)), interpolate=False).items():
                if value is not None:
                    env[name], self._sources[name] = value, str(file)
        for name in server.env_vars:
            if name in self._scope.environ:
                env[name] = self._named(name, f"${{env:{name}}}", expands=True)
        for name, given in (server.env or {}).items():
            if given is None:
                env.pop(name, None)
                self._sources.pop(name, None)
            else:
                env[name] = self._named(name, _text(given), self._scope.expands)
        if any(not name or "=" in name for name in env):
            raise Unusable("The name of one of its variables is empty, or holds `=`.")
        return env

    def _headers(self) -> dict[str, str]:
        server = self._server
        given = (server.headers or {}) | server.http_headers
        headers = {
            name: self._named(name, _text(value), self._scope.expands).strip()
            for name, value in given.items()
            if value is not None
        }
        indirect = {name: f"${{env:{variable}}}" for name, variable in server.env_http_headers.items()}
        if server.bearer_token_env_var:
            indirect["Authorization"] = f"Bearer ${{env:{server.bearer_token_env_var}}}"
        headers |= {name: self._named(name, template, expands=True).strip() for name, template in indirect.items()}
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise Unusable("One of its headers has a name that HTTP does not allow.")
            if odd := re.search(r"[^\t -~]", value):
                raise Unusable(f"Its header {name} holds U+{ord(odd[0]):04X}, and a header must be plain ASCII.")
        return headers

    def _named(self, name: str, template: str, expands: bool) -> str:
        """The value of a variable or header."""
        self._sources[name] = str(self._scope.file)
        if not expands:
            return template
        for variable in _VARIABLE.findall(template):
            value, reference = self._look_up(variable), _FROM_ENVIRONMENT.fullmatch(variable)
            if value is None:
                self._sources.pop(name, None)
                question = self._question(variable)
                hidden = question.hidden or looks_secret(name, template)
                self._questions.setdefault(variable, replace(question, hidden=hidden))
                if hidden:
                    self._secret.add(name)
            elif reference and self._scope.environ.get(reference[1]) == value:
                self._sources[name] = f"the environment variable {reference[1]}"
                if looks_secret(reference[1], value):
                    self._secret.add(name)
        return _VARIABLE.sub(self._fill, template)

    def _expand(self, template: str) -> str:
        return _VARIABLE.sub(self._fill, template) if self._scope.expands else template

    def _fill(self, found: re.Match[str]) -> str:
        if (value := self._look_up(found[1])) is not None:
            return value
        self._questions.setdefault(found[1], self._question(found[1]))
        return found[0]

    def _fill_argument(self, found: re.Match[str]) -> str:
        secret = self._question(found[1]).hidden
        if found[1] in (self._server.env or {}) and (secret or self._look_up(found[1]) is None):
            return found[0]  # A server such as mcp-remote fills in its own variables, to keep them out of sight.
        if secret:
            raise Unusable("It would put a secret in its arguments, which every process can read. Move it to `env`.")
        return self._fill(found)

    def _look_up(self, variable: str) -> str | None:
        if variable in self._places:
            return self._places[variable]
        if not (reference := _FROM_ENVIRONMENT.fullmatch(variable)):
            return None
        value = self._scope.environ.get(reference[1])
        return value if value or reference[2] is None else reference[2]

    def _question(self, variable: str) -> Question:
        declared = self._scope.inputs.get(variable.removeprefix("input:"), {}) if variable.startswith("input:") else {}
        prompt = declared.get("description") or f"Value for ${{{variable}}}"
        default = declared.get("default")
        hidden = bool(declared.get("password", names_secret(variable)))
        return Question(variable, str(prompt), hidden, None if default is None else _text(default))

    def _path(self, template: str) -> str:
        path = self._in_home(self._expand(template))
        return path if path.startswith("${") else str((self._scope.workspace or self._scope.file.parent) / path)

    def _in_home(self, word: str) -> str:
        return self._home + word[1:] if word == "~" or word.startswith("~/") else word


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
