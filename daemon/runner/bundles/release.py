"""A release as a plugin's record keeps it, and the command line that it makes of the owner's settings."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gatepost.protocol.errors import Code, Refusal

from .manifest import Digest, Program, invalid

Values = Mapping[str, str | Sequence[str]]
"""Settings by key. One that is declared `multiple` may have a list."""

_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_SETTING = "user_config."


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    """The first may be a bare name, such as `node`, to look up when the plugin is added."""
    env: dict[str, str] = field(repr=False)
    """To add to the provider's minimal environment. Unless the release is `kit`, it holds the secrets."""
    settings: dict[str, str]
    """For a kit plugin's `Bootstrap`."""


class Release(Program, frozen=True, kw_only=True):
    """Small enough to store with msgspec: the list of its files is in the cache, under `members_digest`."""

    digest: Digest
    members_digest: Digest
    builtin: str | None = None
    """The kind, for a built-in."""
    network: bool = True
    """False if it is to run with no network."""

    @classmethod
    def of(cls, program: Program, digest: str, members_digest: str) -> Self:
        check_launch(program, sys.platform)
        fields = {name: getattr(program, name) for name in Program.__struct_fields__}
        fields["launch"] = program.launch.on(sys.platform)
        return cls(**fields, digest=digest, members_digest=members_digest)

    def resolve(self, settings: Values, secrets: Collection[str], cwd: Path | None = None) -> dict[str, list[str]]:
        """Checks settings and the names of the secrets, adds defaults, and makes paths absolute from `cwd`.

        An empty value counts as none. Resolving the result again changes nothing.
        """
        self._check_names(settings, sensitive=False)
        self._check_names(secrets, sensitive=True)
        resolved = {}
        for key, declared in self.settings.items():
            if declared.sensitive:
                if declared.required and not declared.default and key not in secrets:
                    cause = f"The secret {key} ({declared.title}) is required."
                    raise Refusal(Code.SETTING_INVALID, cause, f"Give --secret {key}.")
                continue
            given = settings.get(key, ())
            values = [value for value in ([given] if isinstance(given, str) else given) if value]
            if accepted := declared.accept(key, values or [_fill(text, _places()) for text in declared.default], cwd):
                resolved[key] = list(accepted)
        return resolved

    def suggested_grants(self, resolved: Mapping[str, Sequence[str]]) -> tuple[list[str], list[str]]:
        """The paths to read (file settings) and to write (directory settings), from what `resolve` gave."""
        typed = [(self.settings[key].type, value) for key, values in resolved.items() for value in values]
        return [path for kind, path in typed if kind == "file"], [path for kind, path in typed if kind == "directory"]

    def invocation(self, folder: Path, settings: Values, secrets: Mapping[str, str]) -> Invocation:
        """How to start it. `folder` is `cache.folder_of(release)`, and should be its working folder too."""
        resolved = self.resolve(settings, secrets)
        joined = {
            key: (os.pathsep if self.settings[key].is_path else ",").join(values) for key, values in resolved.items()
        }
        variables = _places() | {"__dirname": str(folder), "python": sys.executable}
        for key, declared in self.settings.items():
            secret = secrets.get(key) or ",".join(declared.default)
            variables[_SETTING + key] = secret if declared.sensitive else joined.get(key, "")

        command = _fill(self.launch.command, variables)
        if command == "python":  # Debian and macOS have only the longer name.
            command = "python3"
        argv = [str(folder / command) if "/" in command else command]
        lists = {f"${{{_SETTING}{key}}}": resolved.get(key, []) for key, kind in self.settings.items() if kind.multiple}
        for argument in self.launch.args:
            argv += lists.get(argument, [_fill(argument, variables)])

        # Byte code written beside a bundle's files would be an unlisted member.
        env = {} if self.builtin else {"PYTHONDONTWRITEBYTECODE": "1"}
        for name, template in self.launch.env.items():
            if (value := _fill(template, variables)) or not template:  # An unset option leaves its variable unset.
                env[name] = value
        return Invocation(argv, env, joined)

    def _check_names(self, names: Collection[str], *, sensitive: bool) -> None:
        for name in names:
            if name not in self.settings:
                known = ", ".join(self.settings) or "none"
                raise Refusal(Code.SETTING_INVALID, f"{self.name} has no setting {name!r}.", f"Its settings: {known}.")
            if self.settings[name].sensitive != sensitive:
                what, flag = ("not a secret", f"--set {name}=VALUE") if sensitive else ("a secret", f"--secret {name}")
                raise Refusal(Code.SETTING_INVALID, f"The setting {name} is {what}.", f"Give it with {flag}.")


def check_launch(program: Program, system: str) -> None:
    """Refuses a launch that could not be filled in, or that would show a secret to other processes."""
    launch = program.launch.on(system)
    arguments, values = [launch.command, *launch.args], list(launch.env.values())
    if "\0" in "".join([*arguments, *values, *launch.env]) or any("=" in name or not name for name in launch.env):
        raise invalid("The bundle's launch holds a NUL, or a bad name for an environment variable.")
    for key in _settings_in(arguments + values):
        if key not in program.settings:
            raise invalid(f"The bundle's launch uses the setting {key!r}, which it does not declare.")
    for key in _settings_in(arguments):
        if program.settings[key].sensitive:
            raise invalid(
                f"The bundle puts the secret {key!r} in its arguments, which every process can read.",
                "Its author must pass it in the environment.",
            )


def _settings_in(templates: list[str]) -> list[str]:
    names = [name for template in templates for name in _VARIABLE.findall(template)]
    return [name.removeprefix(_SETTING) for name in names if name.startswith(_SETTING)]


def _places() -> dict[str, str]:
    home = Path.home()
    folders = {name.upper(): str(home / name) for name in ("Desktop", "Documents", "Downloads")}
    return {"HOME": str(home), "/": os.sep, "pathSeparator": os.sep, **folders}


def _fill(template: str, variables: Mapping[str, str]) -> str:
    """One pass, so that a value which looks like a variable stays text."""
    return _VARIABLE.sub(lambda found: variables.get(found[1], found[0]), template)
