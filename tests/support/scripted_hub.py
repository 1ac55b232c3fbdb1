"""A real runner, journal and provider, on a link whose other end is the test. The test holds the hub's real key."""

import os
from contextlib import asynccontextmanager, closing, suppress
from itertools import count

import msgspec
import trio

from gatepost.capabilities.call import ARRIVAL_MS, Capability
from gatepost.capabilities.keys import Purpose, Signer, open_signed
from gatepost.capabilities.tickets import LeaseGrant, LeaseProof
from gatepost.capabilities.trust import TrustedKey, trust_for
from gatepost.daemon.actors.supervisor import open_supervisor
from gatepost.daemon.clock import steady_ms
from gatepost.daemon.home import Home, private_folder, write_private
from gatepost.daemon.runner.enrolment import Enrolment, save_trust
from gatepost.daemon.runner.journal import SqliteStore
from gatepost.daemon.runner.plugins import PluginContext, add_plugin
from gatepost.daemon.runner.runner import Runner
from gatepost.daemon.settings import Settings
from gatepost.daemon.wire import Wire
from gatepost.protocol import VERSION
from gatepost.protocol.calls import Approval, Body, Receipt, authority_of
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Ack, Call, RenewLease, Report, Welcome
from gatepost.protocol.orders import Order, read
from gatepost.protocol.requests.plugins import AddPlugin, FromCommand, Options, Shell
from tests.support import fixture_server

CHANNEL, DEVICE, OWNER = "stable", "d0" * 8, "me"
APPROVED = Approval("intent", "me", "0" * 64)
EPOCH = 1_000_000_000_000  # Decades from the wall clock, which the runner must never consult.

_ids = count(1)


def socket_pair():
    """Two ends of a lossless in-memory socket, and a function that cuts it."""
    there, back = trio.open_memory_channel(64), trio.open_memory_channel(64)

    def end(outgoing, incoming):
        async def guarded(operation, *arguments):
            try:
                return await operation(*arguments)
            except (trio.EndOfChannel, trio.ClosedResourceError, trio.BrokenResourceError):
                raise Refusal(Code.TRANSPORT, "The socket was cut.") from None

        return (lambda data: guarded(outgoing.send, data)), (lambda: guarded(incoming.receive))

    def cut():
        there[0].close()
        back[0].close()

    return end(there[0], back[1]), end(back[0], there[1]), cut


class ScriptedHub:
    def __init__(self, folder):
        self.folder, self.home = folder, Home(folder / "home", CHANNEL)
        self.signer, self.device_key = Signer(b"h" * 32, CHANNEL), Signer(b"d" * 32, CHANNEL)
        self.reports, self.skipped_ms = [], 0
        private_folder(self.home.device)
        (folder / "files").mkdir()
        save_trust(
            self.home, trust_for(CHANNEL, "http://127.0.0.1:1", [TrustedKey(self.signer.id, self.signer.public_key)])
        )
        write_private(self.home.device / "enrolment.json", to_json(Enrolment(OWNER, DEVICE, "laptop", 1, b"d" * 32)))

    def clock(self):
        return steady_ms() + self.skipped_ms

    def now(self):
        return EPOCH + self.clock()

    def ledger(self):
        return fixture_server.read_ledger(self.folder / "files/ledger")

    @asynccontextmanager
    async def running(self, wrap=lambda store: store, **options):
        """Leaving the block stops the runner with no drain, as a crash would."""
        with closing(SqliteStore(self.home.device / "journal")) as self.store:
            async with open_supervisor("runner") as supervisor:
                self.runner = Runner(self.home, Settings(), supervisor, wrap(self.store), self._connect, self.clock)
                self.runner.start()
                if not self.runner.plugins.named("fx"):
                    command = FromCommand(tuple(fixture_server.command(ledger=self.folder / "files/ledger")))
                    grants = Options(read=(str(fixture_server.FOLDER),), write=(str(self.folder / "files"),), **options)
                    shell = Shell(str(self.folder), os.environ["PATH"])
                    await add_plugin(PluginContext(self.runner.plugins), AddPlugin("fx", command, shell, grants))
                await self.runner.plugins.settled()
                await until(lambda: self.runner.lease.link)
                yield self

    async def reconnect(self):
        old = self.link
        self.cut()
        await until(lambda: self.runner.lease.link and self.link != old)
        return old

    def frame(self, tool="echo", arguments=None, *, authority=None, identity=None, body=None, signer=None, **fields):
        """A validly signed call. Keywords replace fields of the capability, its authority, or its tool identity."""
        provider, signer, now = self.runner.plugins.named("fx"), signer or self.signer, self.now()
        bound = authority_of(provider.connection, tool, provider.tool(tool)[1], 1, 5)
        bound = msgspec.structs.replace(
            bound, tool=msgspec.structs.replace(bound.tool, **identity or {}), **authority or {}
        )
        body = body or to_json(Body("plugin-provider/1", "tools.call", "salt", arguments or {}))
        call = f"{next(_ids):024x}"
        capability = Capability(
            **{
                "key": signer.id,
                "owner": OWNER,
                "device": DEVICE,
                "channel": CHANNEL,
                "app_version": VERSION,
                "link": self.link,
                "call": call,
                "token": "70" * 8,
                "authority": bound,
                "authority_digest": digest_of(bound),
                "body_digest": digest_bytes(body),
                "issued_at": now,
                "expires_at": now + ARRIVAL_MS,
                "deadline": now + 60_000,
                "approval": APPROVED if tool == "write" else None,
            }
            | fields
        )
        return Call(call, signer.sign(Purpose.CALL, capability), body)

    async def send(self, frame, acknowledge=True):
        """The receipt that answers a call or an inquiry."""
        self.wire.post(frame)
        return await self.receipt(frame.call, acknowledge)

    async def receipt(self, call, acknowledge=True):
        receipt, self.last_report = await until(lambda: next((r for r in self.reports if r[0].call == call), None))
        self.reports.remove((receipt, self.last_report))
        if acknowledge:
            self.wire.post(Ack(call, receipt.outcome))
            await until(lambda: call not in self.runner.calls.reports)
        return receipt

    async def ask(self, request):
        return await self.wire.order(Order.of(request))

    @asynccontextmanager
    async def _connect(self, trust, signer, enrolment, catalogue):
        ours, theirs, self.cut = socket_pair()
        self.wire, self.link = Wire(*ours, 1 << 26), os.urandom(16).hex()
        proof = LeaseProof(DEVICE, 1, CHANNEL, VERSION, catalogue, "c0" * 16, os.urandom(16).hex())
        self.wire.post(Welcome(self._grant(proof.nonce)))

        async def serve(wire):
            with suppress(Refusal):
                await wire.serve(self._deliver, self._answer)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, self.wire)
            try:
                yield theirs, proof, self.clock()
            except Refusal as refusal:
                ended = refusal
            nursery.cancel_scope.cancel()
        raise ended

    def _grant(self, nonce):
        return self.signer.sign(Purpose.LEASE_GRANT, LeaseGrant(self.link, nonce, self.now(), 30_000, "c0" * 16))

    async def _deliver(self, frame, arrived):
        if isinstance(frame, Report):
            receipt = open_signed(Receipt, frame.receipt, self.device_key.public_key, Purpose.RECEIPT, CHANNEL)
            self.reports.append((receipt, frame))

    async def _answer(self, order):
        if order.operation == "RenewLease":
            return to_json(self._grant(read(LeaseProof, read(RenewLease, order.body).proof.payload).nonce))
        return b"null"


async def until(condition):
    with trio.fail_after(60):
        while not (value := condition()):
            await trio.sleep(0.002)
    return value
