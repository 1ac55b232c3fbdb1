"""A plugin's settings, secrets and data folder."""

import os
from functools import cached_property
from pathlib import Path

import msgspec

from gatepost.protocol.provider import BOOTSTRAP_FD, Bootstrap

from .errors import ToolError


class Values(dict[str, str]):
    """Settings or secrets. Asking for one that is not set fails the call with its name."""

    def __init__(self, kind: str, values: dict[str, str]) -> None:
        super().__init__(values)
        self._kind = kind

    def __missing__(self, key: str) -> str:
        raise ToolError(f"The plugin has no {self._kind} named {key!r}. Its owner must set it on the device.")

    def __repr__(self) -> str:
        return f"<{self._kind}s: {', '.join(self)}>"  # Without values, so that printing it logs no secret.


class Configuration:
    """Read from the runner's one-time pipe, or from the environment where there is none."""

    def __init__(self, plugin: str) -> None:
        # The variable goes with the pipe, or a child process would take another descriptor for it.
        if descriptor := os.environ.pop(BOOTSTRAP_FD, None):
            with open(int(descriptor), "rb") as pipe:
                bootstrap = msgspec.json.decode(pipe.read(), type=Bootstrap)
        else:
            bootstrap = Bootstrap(settings=dict(os.environ), secrets=dict(os.environ))
        self.settings = Values("setting", bootstrap.settings)
        self.secrets = Values("secret", bootstrap.secrets)
        self._plugin = plugin
        self._given_folder = bootstrap.data_folder

    @cached_property
    def data_folder(self) -> Path:
        if self._given_folder:
            return Path(self._given_folder)
        from platformdirs import user_data_path  # Late, as most plugins keep nothing.

        return user_data_path(f"gatepost-plugin-{self._plugin}", ensure_exists=True)
