"""An MCPB `manifest.json`, read as a `Program`. Fields that do not bear on running it are passed over."""

import posixpath
from typing import Any

import msgspec

from gatepost.daemon.declarations import Setting, SettingType
from gatepost.protocol.codec import to_json

from .manifest import Launch, Name, Program, invalid, read_manifest

FILE = "manifest.json"


class _Option(msgspec.Struct):
    type: SettingType = "string"
    title: str = ""
    description: str = ""
    required: bool = False
    sensitive: bool = False
    multiple: bool = False
    default: str | int | float | bool | list[str] | None = None
    min: float | None = None
    max: float | None = None

    def declare(self, key: str) -> Setting:
        values: list[Any] = self.default if isinstance(self.default, list) else [self.default]
        texts = [value if isinstance(value, str) else to_json(value).decode() for value in values if value is not None]
        return Setting(
            title=self.title or key,
            description=self.description,
            type=self.type,
            required=self.required,
            sensitive=self.sensitive,
            multiple=self.multiple,
            default=tuple(filter(None, texts)),
            minimum=self.min,
            maximum=self.max,
        )


class _Server(msgspec.Struct):
    type: str
    entry_point: str
    mcp_config: Launch | None = None


class _Compatibility(msgspec.Struct):
    platforms: list[str] = []


class _Extras(msgspec.Struct):
    kit: bool = False


class _Meta(msgspec.Struct):
    gatepost: _Extras = msgspec.field(default_factory=_Extras)


class Mcpb(msgspec.Struct):
    name: Name
    version: Name
    server: _Server
    description: str = ""
    user_config: dict[str, _Option] = {}
    compatibility: _Compatibility = msgspec.field(default_factory=_Compatibility)
    meta: _Meta = msgspec.field(default_factory=_Meta, name="_meta")

    @property
    def platforms(self) -> list[str]:
        return self.compatibility.platforms or ["any"]

    @property
    def executables(self) -> set[str]:
        """Members that are run directly. An archive made on Windows carries no mode that would say so."""
        launch = self.program().launch
        commands = [launch.command, *(override.command or "" for override in launch.platform_overrides.values())]
        paths = [command.replace("${/}", "/").removeprefix("${__dirname}/") for command in commands if "/" in command]
        if self.server.type == "binary":
            paths.append(self.server.entry_point)
        return {posixpath.normpath(path) for path in paths}

    def program(self) -> Program:
        if self.server.type == "uv":
            raise invalid(
                "A bundle of type uv fetches its code when it starts, so it cannot be verified.",
                "Unpack it and add it as a command.",
            )
        if self.server.mcp_config is None:
            raise invalid(f"{FILE} has no server.mcp_config, so nothing says how to start it.")
        return Program(
            name=self.name,
            version=self.version,
            description=self.description,
            launch=self.server.mcp_config,
            settings={key: option.declare(key) for key, option in self.user_config.items()},
            kit=self.meta.gatepost.kit,
        )


def read_mcpb(data: bytes) -> Mcpb:
    return read_manifest(data, Mcpb, FILE)
