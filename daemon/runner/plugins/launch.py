"""Starts a plugin from its record, and holds the session open."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio
from msgspec.structs import replace

from gatepost.daemon.actors.supervisor import sole_refusal
from gatepost.daemon.home import Home
from gatepost.daemon.settings import Settings
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.provider import BOOTSTRAP_FD, Bootstrap

from ..bundles import ReleaseCache
from ..sandbox import Process, Sandbox, data_folder, resolve_bundled
from ..vault import Vault
from .handshake import shake_hands, what_to_check
from .http import HttpPeer, open_client
from .offers import Offers, list_offers
from .peer import Unsent
from .records import Record, Records
from .replies import advice
from .session import Hooks, Session
from .stdio import StdioPeer


class Launcher:
    """The device's stores, and the sandbox. A refusal from here may name a path, so only its code may leave."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.settings, self._state = settings, home.root
        hub_keys = [Path(path) for path in (settings.keys, settings.tls_key) if path]
        self.sandbox = Sandbox(home, settings.sandbox, hub_keys)
        self.vault = Vault(home.device / "vault")
        self.cache = ReleaseCache(home.device / "releases")
        self.records = Records(home.device / "plugins")
        # Escapes and base 64 make a message longer than what it holds. The exact limit is applied once it is parsed.
        self._longest_message = 3 * settings.max_result_bytes + 65_536

    async def secrets_of(self, record: Record) -> dict[str, str]:
        try:
            return await self.vault.load(record.id, record.credential_version) if record.secrets else {}
        except Refusal as refusal:  # They are sealed together, so one cannot be replaced without reading the others.
            again = f" To replace them all, run `gatepost credential set {record.name} {' '.join(record.secrets)}`."
            raise Refusal(refusal.code, refusal.message, refusal.remedy + again) from None

    @asynccontextmanager
    async def open(
        self, record: Record, secrets: Mapping[str, str], hooks: Hooks
    ) -> AsyncIterator[tuple[Session, Offers]]:
        """A session that has shaken hands and listed its tools. If the provider ends, the block ends in a refusal."""
        session = Session(record, secrets, self.settings, hooks)
        try:
            with sole_refusal():
                async with self._connect(session, secrets) as nursery:
                    yield session, await self._greet(session, nursery)
            return
        except OSError as error:
            raise Refusal(Code.SYSTEM_ERROR, f"The plugin cannot be started: {error}.") from None
        except Refusal as refusal:
            if refusal.code is not Code.PROVIDER_EXITED or session.era or record.era:
                raise
        # Some legacy servers exit on a method that they do not know, as the probe is.
        async with self.open(replace(record, era="legacy"), secrets, hooks) as opened:
            yield opened

    async def _greet(self, session: Session, nursery: trio.Nursery) -> Offers:
        with trio.move_on_after(seconds := self.settings.handshake_seconds):
            with suppress(Unsent):
                await shake_hands(session, nursery)
                return await list_offers(session)
            await trio.sleep_forever()  # The provider has gone, and the task that watches it will say why.
        cause = f"It did not finish the MCP handshake within {seconds:g} s."
        raise Refusal(
            Code.HANDSHAKE_FAILED,
            cause,
            f"{what_to_check(session.record)} If it is only slow, raise handshake_seconds.",
        )

    @asynccontextmanager
    async def _connect(self, session: Session, secrets: Mapping[str, str]) -> AsyncIterator[trio.Nursery]:
        if url := session.record.url:
            async with open_client(secrets) as client, trio.open_nursery() as nursery:
                session.peer = remote = HttpPeer(session, nursery, self._longest_message, client, url)
                nursery.start_soon(_watch_server, remote)
                try:
                    yield nursery
                finally:
                    await remote.leave()
                    remote.close()
                nursery.cancel_scope.cancel()
            return
        async with self._spawn(session, secrets) as (process, bootstrap), trio.open_nursery() as nursery:
            session.pid = process.pid
            session.peer = local = StdioPeer(session, nursery, self._longest_message, process)
            nursery.start_soon(_watch_process, session, local, process)
            if bootstrap:
                nursery.start_soon(_hand_over, *bootstrap)
            try:
                yield nursery
            finally:
                local.close()
            nursery.cancel_scope.cancel()

    @asynccontextmanager
    async def _spawn(
        self, session: Session, secrets: Mapping[str, str]
    ) -> AsyncIterator[tuple[Process, tuple[trio.lowlevel.FdStream, bytes] | None]]:
        record, package = session.record, session.record.package
        folder, command = self.records.folder_of(record.id), record.command
        cwd: Path | str | None = record.cwd
        env, code, passed, bootstrap = {**record.env, **secrets}, [], [], None
        if package:
            session.evidence = await self.cache.verify(package)
            files = self.cache.folder_of(package)
            start = package.invocation(files, record.settings, secrets)
            command = await trio.to_thread.run_sync(resolve_bundled, start.argv, record.path, self._state)
            env, code = record.env | start.env, [files]
            if package.builtin:  # In a checkout, the package's folders are links.
                code += [path.resolve() for path in files.iterdir() if path.is_symlink()]
            else:
                cwd = cwd or files
        assert command
        with ExitStack() as ours, ExitStack() as theirs:
            if package and package.kit:
                reading, writing = os.pipe()
                theirs.callback(os.close, reading)
                ours.callback((pipe := trio.lowlevel.FdStream(writing)).close)
                bootstrap = pipe, to_json(Bootstrap(start.settings, dict(secrets), str(data_folder(folder))))
                env[BOOTSTRAP_FD], passed = str(reading), [reading]
            async with self.sandbox.launch(
                command, record.grants, folder=folder, cwd=cwd, env=env, extra_read=code, pass_fds=passed
            ) as process:
                theirs.close()
                yield process, bootstrap


async def _hand_over(pipe: trio.lowlevel.FdStream, bootstrap: bytes) -> None:
    async with pipe:
        with suppress(trio.BrokenResourceError):
            await pipe.send_all(bootstrap)


async def _watch_server(peer: HttpPeer) -> None:
    await peer.serve()
    raise peer.failure


async def _watch_process(session: Session, peer: StdioPeer, process: Process) -> None:
    logbook = session.hooks.logbook
    since, ending = logbook.written, "closed its output"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_keep_log, session, process)
        await peer.serve()
        nursery.cancel_scope.deadline = trio.current_time() + 1
        ending = f"exited with status {await process.wait()}"
    said = logbook.last_words(since)
    remedy = advice(said, session.record) or ("Correct what it reports." if said else what_to_check(session.record))
    raise Refusal(Code.PROVIDER_EXITED, f"The process {ending}.{said}", remedy)


async def _keep_log(session: Session, process: Process) -> None:
    stream = session.masker.stream()
    try:
        async for chunk in process.stderr:
            session.hooks.logbook.write(stream.feed(bytes(chunk)))
    finally:
        session.hooks.logbook.write(stream.flush())
