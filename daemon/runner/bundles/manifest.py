"""The runtime manifest: all that a release consists of, under one digest."""

import platform
import sys
from typing import Annotated, Literal, TypeVar

import msgspec

from gatepost.daemon.declarations import Setting
from gatepost.protocol.codec import Message, parse_json
from gatepost.protocol.errors import Code, Refusal

T = TypeVar("T")

Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, msgspec.Meta(ge=0)]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x1f\x7f-\x9f]{1,128}\Z")]

_MACHINES = {"aarch64": "arm64", "amd64": "x86_64"}


class Limits(Message, frozen=True):
    bundle_bytes: int = 512 << 20
    expanded_bytes: int = 2 << 30
    members: int = 100_000
    manifest_bytes: int = 32 << 20


class Member(Message, frozen=True, omit_defaults=True):
    sha256: Digest
    size: Size
    executable: bool = False


class Archive(Message, frozen=True):
    platforms: tuple[str, ...]
    """Each is a system (`linux`), a system and machine (`darwin-arm64`), or `any`."""
    location: str
    """A URL, or a path from the manifest."""
    sha256: Digest
    size: Size
    members: dict[str, Member]


class Override(msgspec.Struct, frozen=True, omit_defaults=True):
    command: str | None = None
    args: tuple[str, ...] | None = None
    env: dict[str, str] = {}


class Launch(msgspec.Struct, frozen=True, omit_defaults=True):
    """The same shape as MCPB's `mcp_config`."""

    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    platform_overrides: dict[str, Override] = {}

    def on(self, system: str) -> "Launch":
        override = self.platform_overrides.get(system, Override())
        args = self.args if override.args is None else override.args
        return Launch(override.command or self.command, args, self.env | override.env)


class Program(Message, frozen=True, kw_only=True):
    """What a manifest says apart from its files."""

    name: Name
    version: Name
    description: str = ""
    launch: Launch
    settings: dict[str, Setting] = msgspec.field(default_factory=dict)
    kit: bool = False
    """Built on the plugin kit, so it reads its settings and secrets from the bootstrap pipe."""


class RuntimeManifest(Program, frozen=True, kw_only=True):
    format: Literal["gatepost-runtime/1"]
    archives: tuple[Archive, ...]

    def archive_here(self) -> Archive:
        chosen = best_platform([name for archive in self.archives for name in archive.platforms])
        return next(archive for archive in self.archives if chosen in archive.platforms)


def best_platform(offered: list[str]) -> str:
    """The closest fit for this machine, or `platform_unsupported`."""
    machine = platform.machine().lower()
    here = f"{sys.platform}-{_MACHINES.get(machine, machine)}"
    for name in (here, sys.platform, "any"):
        if name in offered:
            return name
    raise Refusal(Code.PLATFORM_UNSUPPORTED, f"The bundle is for {offered}, and this machine is {here}.")


def read_manifest(data: bytes, kind: type[T], title: str) -> T:
    try:
        return msgspec.convert(parse_json(data.decode("utf-8-sig").encode()), kind)
    except (Refusal, msgspec.ValidationError, UnicodeError) as error:
        cause = error.message if isinstance(error, Refusal) else error
        raise invalid(f"{title} is not valid: {cause}") from None


def invalid(cause: str, remedy: str = "") -> Refusal:
    return Refusal(Code.BUNDLE_INVALID, cause, remedy)
