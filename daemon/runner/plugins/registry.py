"""All of a device's plugins."""

from collections.abc import Mapping
from typing import Protocol

import trio
from msgspec.structs import replace

from gatepost.daemon.actors.mailbox import Signal
from gatepost.daemon.actors.supervisor import Actor
from gatepost.daemon.home import Home
from gatepost.daemon.settings import Settings
from gatepost.protocol.catalogue import Connection
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import InboundEvent
from gatepost.protocol.requests.plugins import PluginView
from gatepost.protocol.requests.status import PluginStatus

from ..bundles import builtin_release
from .configuration import advance
from .drafts import Draft
from .launch import Launcher
from .provider import Provider
from .records import Record, new_id, remove_folder
from .views import status_of, view_of


class Host(Protocol):
    async def catalogue_changed(self) -> None:
        """Publishes the catalogue. Returns once it is in force at the hub, or at once if the device is offline."""

    async def emit(self, connection: Connection, event: InboundEvent) -> None:
        """Returns once the event is journalled, or refuses."""


class Plugins:
    supervisor: Actor

    def __init__(self, home: Home, settings: Settings, host: Host) -> None:
        self.launcher = Launcher(home, settings)
        self.sandbox, self.vault = self.launcher.sandbox, self.launcher.vault
        self.changed = Signal()
        """Fires on any change to the catalogue, health included."""
        self.editing = trio.Lock()
        """Held from reading a record until its successor is in force."""
        self.drafts: dict[str, Draft] = {}
        self.unlisted: set[str] = set()
        """Connections that the hub is to learn of by a device action's completion, and so not yet by the catalogue."""
        self._host = host
        self._providers: dict[str, Provider] = {}
        self._online = self._stopped = False

    def start(self, supervisor: Actor) -> None:
        """Loads the records and starts their providers. It may follow `stop`."""
        self.supervisor, self._stopped, self._providers = supervisor, False, {}
        for record in self.launcher.records.load():
            self._admit(self._upgraded(record))
        for folder in self.launcher.records.orphans({*self._providers, *self.drafts}):
            remove_folder(folder)
        self._prune()

    async def stop(self) -> None:
        """No call reaches a provider once this has begun, and every process has ended when it returns."""
        self._stopped = True
        for provider in self._providers.values():
            provider.halt()
        async with trio.open_nursery() as nursery:
            for provider in self._providers.values():
                nursery.start_soon(provider.stop)

    def online(self) -> None:
        self._online = True
        for provider in self._providers.values():
            provider.announce()

    async def settled(self) -> None:
        """Returns once every provider has been ready, or has failed."""
        for provider in self.all():
            await provider.settled()

    def all(self) -> list[Provider]:
        return sorted(self._providers.values(), key=lambda provider: provider.record.name)

    def find(self, connection: str) -> Provider | None:
        return self._providers.get(connection)

    def named(self, name: str) -> Provider | None:
        return next((provider for provider in self._providers.values() if provider.record.name == name), None)

    def require(self, name: str) -> Provider:
        if provider := self.named(name):
            return provider
        known = ", ".join(provider.record.name for provider in self.all()) or "none"
        raise Refusal(Code.NOT_FOUND, f"This device has no plugin named {name!r}.", f"Its plugins: {known}.")

    def catalogue(self) -> tuple[Connection, ...]:
        return tuple(provider.connection for provider in self.all() if provider.record.id not in self.unlisted)

    def status(self) -> tuple[PluginStatus, ...]:
        return tuple(map(_status, self.all()))

    def view(self, provider: Provider) -> PluginView:
        return view_of(provider.record, _status(provider), provider.connection.tools, provider.offers)

    async def put(self, record: Record, secrets: Mapping[str, str] | None = None) -> Provider:
        """Makes a new or changed record durable, and then live. `secrets` is None if they stay. Hold `editing`."""
        provider = self.find(record.id)
        if provider:
            record = advance(provider.record, record, secrets is not None)
        try:
            if secrets:
                await self.vault.store(record.id, record.credential_version, secrets)
            self.launcher.records.save(record)
            if provider:
                provider.adopt(record)
            return provider or self._admit(record)
        finally:
            self._prune_vault()

    async def publish(self, provider: Provider) -> PluginView:
        """Waits for a change to take effect here and at the hub."""
        await provider.settled()
        async with self.editing:
            self._prune()
        await self._host.catalogue_changed()
        return self.view(provider)

    async def remove(self, name: str) -> None:
        async with self.editing:
            provider = self.require(name)
            self.launcher.records.delete(provider.record)
            del self._providers[provider.record.id]
            self.changed.fire()
            with trio.CancelScope(shield=True):
                await provider.stop()
                await trio.to_thread.run_sync(remove_folder, self.launcher.records.folder_of(provider.record.id))
            self._prune()
        await self._host.catalogue_changed()

    async def forget(self, draft: Draft) -> None:
        """Removes all that a draft left, unless it has become a plugin."""
        with trio.CancelScope(shield=True):
            async with self.editing:
                self.drafts.pop(draft.id, None)
                if draft.id not in self._providers:
                    await trio.to_thread.run_sync(remove_folder, self.launcher.records.folder_of(draft.id))
                self._prune()
        draft.closed.set()

    def _admit(self, record: Record) -> Provider:
        self._providers[record.id] = provider = Provider(record, self.launcher, self.changed, self._host.emit)
        if self._stopped:
            provider.halt()
        else:
            provider.start(self.supervisor)
        if self._online:
            provider.announce()
        self.changed.fire()
        return provider

    def _upgraded(self, record: Record) -> Record:
        """A built-in follows the installed Gatepost. Its tools stay pinned, so a changed one awaits review."""
        if not record.builtin or (package := builtin_release(record.builtin)).digest == record.release:
            return record
        new = replace(record, package=package, release=package.digest, version=package.version, installation=new_id())
        self.launcher.records.save(new := advance(record, new, False))
        return new

    def _prune(self) -> None:
        self._prune_vault()
        running = [release for provider in self._providers.values() for release in provider.releases]
        self.launcher.cache.prune([*running, *(draft.digest for draft in self.drafts.values())])

    def _prune_vault(self) -> None:
        self.vault.prune((id, provider.record.credential_version) for id, provider in self._providers.items())


def _status(provider: Provider) -> PluginStatus:
    return status_of(provider.record, provider.connection.state, provider.pid, provider.failure)
