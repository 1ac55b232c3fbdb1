"""What the CLI asks a runner about its plugins. These hold paths and secrets, so they never cross the link."""

from typing import Annotated

import msgspec

from ..codec import Message, Tagged
from ..errors import Problem
from ..orders import Request
from .status import PluginStatus


class FromCommand(Tagged, frozen=True):
    argv: tuple[str, ...]


class FromBuiltin(Tagged, frozen=True):
    kind: str


class FromBundle(Tagged, frozen=True):
    location: str
    sha256: str


class FromUrl(Tagged, frozen=True):
    url: str


Source = FromCommand | FromBuiltin | FromBundle | FromUrl


class Shell(Message, frozen=True):
    """Where the owner stands. A daemon's own folder and PATH mean nothing to them."""

    cwd: str
    path: str


class Options(Message, frozen=True):
    """Changes to a plugin. What is empty or None stays as it was."""

    env: dict[str, str] = {}
    settings: dict[str, tuple[str, ...]] = {}
    secrets: dict[str, str] = {}
    """Variables for a command, headers for a URL, and declared settings for a bundle or built-in."""
    unmasked: tuple[str, ...] = ()
    """Those of `secrets` that are vaulted only as a precaution."""
    unset: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()
    ungrant: tuple[str, ...] = ()
    cwd: str | None = None
    network: bool | None = None
    sandbox: bool | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] | None = None
    concurrency: Annotated[int, msgspec.Meta(ge=1)] | None = None


class ToolView(Message, frozen=True):
    name: str
    description: str
    write: bool
    withheld: Problem | None
    diff: tuple[str, ...]
    """From the accepted contract to the offered one."""


class PluginView(PluginStatus, frozen=True):
    verified: bool
    source: str
    origin: str
    """Its command line, its URL's origin, or its release's name."""
    version: str
    cwd: str | None
    env: tuple[str, ...]
    settings: dict[str, tuple[str, ...]]
    secrets: tuple[str, ...]
    read: tuple[str, ...]
    write: tuple[str, ...]
    dev: tuple[str, ...]
    runtime: tuple[str, ...]
    """What its command reads in order to run, besides the system's folders."""
    network: bool
    sandboxed: bool
    timeout: float | None
    concurrency: int | None
    tools: tuple[ToolView, ...]
    offer: str
    """The digest of the tools that it offers, which `AcceptPlugin` names."""


class Question(Message, frozen=True):
    """A setting that a release declares, and that has no value yet."""

    key: str
    title: str
    description: str
    required: bool
    sensitive: bool
    multiple: bool
    default: tuple[str, ...]
    choices: tuple[str, ...]


class DraftView(Message, frozen=True):
    draft: str
    upgrade: bool
    questions: tuple[Question, ...]


class Transfer(Message, frozen=True):
    """A step of `DraftPlugin`: how many bytes of a bundle have come."""

    done: int
    total: int | None


class AddPlugin(Request, frozen=True):
    """`DraftPlugin`, `TryDraft` and `KeepDraft` in one, for when nobody is to be asked. Gives a `PluginView`."""

    name: str
    source: Source
    shell: Shell
    options: Options = Options()


class DraftPlugin(Request, frozen=True):
    """Finds or downloads the code. Gives a `DraftView`."""

    name: str
    source: Source
    shell: Shell


class ShowDraft(Request, frozen=True):
    """Gives a `PluginView` of how it would run, with no tools. Nothing is started."""

    draft: str
    options: Options


class TryDraft(Request, frozen=True):
    """Starts it once, to learn its tools. Gives a `PluginView`."""

    draft: str
    options: Options


class KeepDraft(Request, frozen=True):
    """Pins the tools that the trial showed. Gives a `PluginView`."""

    draft: str


class DropDraft(Request, frozen=True):
    draft: str


class SetPlugin(Request, frozen=True):
    """Gives a `PluginView`, once the plugin has started again or failed to."""

    name: str
    shell: Shell
    options: Options


class ListPlugins(Request, frozen=True):
    """Gives each `PluginView`."""


class ShowPlugin(Request, frozen=True):
    """Gives a `PluginView`, once the plugin is no longer starting."""

    name: str


class AcceptPlugin(Request, frozen=True):
    name: str
    offer: str


class PluginLogs(Request, frozen=True):
    """Gives the end of what the provider wrote to standard error, as text."""

    name: str


class RemovePlugin(Request, frozen=True):
    name: str


class MarkRead(Request, frozen=True):
    """Gives the tool's `ToolView`."""

    tool: str
    """As agents name it: `PLUGIN__TOOL`."""
