"""A plugin on its way in: found or downloaded, then tried once, and not yet recorded."""

import re
from urllib.parse import urlsplit

import msgspec
import trio
from msgspec.structs import replace

from gatepost.protocol.catalogue import PluginName
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import InboundEvent
from gatepost.protocol.requests.plugins import (
    DraftView,
    FromBuiltin,
    FromBundle,
    FromCommand,
    FromUrl,
    Options,
    PluginView,
    Question,
    Shell,
    Source,
)

from ..bundles import Release, builtin_release
from ..bundles.download import OnProgress, is_url
from ..sandbox import Grants, propose_grants, resolve_command
from .configuration import configure
from .handshake import what_to_check
from .launch import Launcher
from .logbook import Logbook
from .offers import accept, compare
from .records import Record, new_id
from .session import Hooks
from .views import status_of, view_of

_NO_VERSION = "0"
_BY_SETTING = re.compile(r"\w[\w ]* `gatepost plugin set \S+ ")


class Draft:
    _base: Record

    def __init__(self, name: str, source: Source, shell: Shell, existing: Record | None) -> None:
        try:
            msgspec.convert(name, PluginName)
        except msgspec.ValidationError:
            remedy = "Use up to 32 letters, digits, hyphens and single underscores, starting with a letter or digit."
            raise Refusal(Code.INVALID_REQUEST, f"{name[:80]!r} cannot name a plugin.", remedy) from None
        if existing and not (existing.source == "bundle" and isinstance(source, FromBundle)):
            raise name_taken(name)
        self.id, self.name, self.existing = new_id(), name, existing
        self.digest = source.sha256.strip().lower().removeprefix("sha256:") if isinstance(source, FromBundle) else ""
        """Of the release that the cache must keep meanwhile."""
        self.tried: tuple[Record, dict[str, str]] | None = None
        self.trial: trio.CancelScope | None = None
        """Set while it is being tried."""
        self.closed = trio.Event()
        self._source, self._shell = source, shell

    async def fetch(self, launcher: Launcher, on_progress: OnProgress | None) -> DraftView:
        cwd = self._shell.cwd
        # The salt keeps the hub from testing guesses at a command line or URL against its digest.
        base = Record(self.id, self.name, new_id(), digest_of([new_id(), self._source]), _NO_VERSION)
        match self._source:
            case FromCommand(argv):
                command = await trio.to_thread.run_sync(resolve_command, argv, cwd, self._shell.path)
                grants = await trio.to_thread.run_sync(propose_grants, argv, cwd)
                self._base = replace(base, command=command, cwd=cwd, grants=grants)
            case FromUrl(url):
                self._base = replace(base, url=_checked(url), grants=Grants(sandboxed=False))
            case FromBuiltin(kind):
                self._base = self._packaged(replace(base, era="modern"), builtin_release(kind))
            case FromBundle(location, sha256):
                where = location if is_url(location) else str(trio.Path(cwd, location))
                self._base = self._packaged(base, await launcher.cache.install(where, sha256, on_progress))
        declared = self._base.package.settings if self._base.package else {}
        questions = tuple(
            Question(key, s.title, s.description, s.required, s.sensitive, s.multiple, s.default, s.choices)
            for key, s in declared.items()
            if key not in (*self._base.settings, *self._base.secrets)
        )
        return DraftView(self.id, self.existing is not None, questions)

    async def show(self, launcher: Launcher, options: Options) -> PluginView:
        record, _ = await self._configured(launcher, options)
        return view_of(record, status_of(record, "stopped", None, None), (), None)

    async def try_out(self, launcher: Launcher, options: Options) -> PluginView:
        """Starts it as it would run, and stops it again. An upgrade is tried in a folder of its own."""
        record, secrets = await self._configured(launcher, options)
        hooks = Hooks(Logbook(), lambda: None, _refuse_event)
        try:
            async with launcher.open(replace(record, id=self.id), secrets, hooks) as (session, offers):
                version = record.version if record.package else session.version or _NO_VERSION
                record = replace(record, version=version, era=session.era, pins=accept(record.pins, offers))
        except Refusal as refusal:
            # There will be no plugin to change, nor one whose log could be read.
            cause, remedy = refusal.message, _BY_SETTING.sub("Add it again with `", refusal.remedy)
            if refusal.code is Code.HANDSHAKE_FAILED:
                cause += hooks.logbook.last_words()
                remedy = what_to_check(record) if remedy == refusal.code.remedy else remedy
            raise Refusal(refusal.code, cause, remedy) from None
        self.tried = record, secrets
        return view_of(record, status_of(record, "stopped", None, None), compare(record.pins, offers), offers)

    async def _configured(self, launcher: Launcher, options: Options) -> tuple[Record, dict[str, str]]:
        held = await launcher.secrets_of(self.existing) if self.existing else {}
        held = {name: value for name, value in held.items() if name in self._base.secrets}
        record, secrets = configure(self._base, held, options, self._shell)
        launcher.sandbox.check(record.grants)
        return record, secrets

    def _packaged(self, base: Record, package: Release) -> Record:
        if old := self.existing:  # An upgrade keeps what the new release still has a use for.
            secret = {key: declared.sensitive for key, declared in package.settings.items()}
            settings = {key: values for key, values in old.settings.items() if secret.get(key) is False}
            secrets = tuple(filter(secret.get, old.secrets))
            installation = old.installation if old.release == package.digest else base.installation
            base = replace(old, installation=installation, settings=settings, secrets=secrets, era=None)
        else:
            base = replace(base, grants=Grants(network=package.network))
        return replace(base, package=package, release=package.digest, version=package.version, path=self._shell.path)


def name_taken(name: str) -> Refusal:
    remedy = f"Choose another name, change it with `gatepost plugin set {name}`, or remove it first."
    return Refusal(Code.CONFLICT, f"This device already has a plugin named {name}.", remedy)


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = is_url(url) and url.isprintable() and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise Refusal(Code.SETTING_INVALID, "--url takes an http:// or https:// address.")
    if parts.username is not None:
        cause = "The address holds a user or password, which would be stored in the clear."
        raise Refusal(Code.SETTING_INVALID, cause, "Give it as a header, with --secret Authorization.")
    return url


async def _refuse_event(event: InboundEvent) -> None:
    raise Refusal(Code.PROVIDER_UNAVAILABLE, "The plugin is only being tried, so it can deliver no event yet.")
