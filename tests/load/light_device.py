"""A device with no journal, vault or provider, so that thousands fit in one process. The protocol is the runner's own.

Its one tool, `fx__echo`, answers with the device's name and the text that it was given.
"""

from secrets import token_hex
from urllib.parse import urlsplit

import trio
from msgspec.structs import replace

from gatepost.capabilities.call import verify
from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.tickets import Challenge, Hello, LeaseProof, LeaseRequest
from gatepost.daemon.actors.supervisor import Backoff, sole_refusal
from gatepost.daemon.clock import steady_ms
from gatepost.daemon.dial import open_websocket
from gatepost.daemon.runner.enrolment import load_enrolment, load_trust
from gatepost.daemon.runner.handshake import open_from_hub
from gatepost.daemon.runner.link import Link
from gatepost.daemon.wire import Wire
from gatepost.protocol import VERSION
from gatepost.protocol.calls import Receipt, Subject
from gatepost.protocol.catalogue import Connection, Reach, Tool
from gatepost.protocol.codec import to_json, to_text
from gatepost.protocol.contracts import read_contract
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.frames import (
    CHALLENGE_PATH,
    LEASE_PATH,
    MAX_MESSAGE_BYTES,
    Call,
    PublishCatalogue,
    RenewLease,
    Report,
    Signed,
    Welcome,
)
from gatepost.protocol.orders import Order, read
from gatepost.protocol.states import Event

_ECHO = read_contract({"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}})
_CATALOGUE = (
    Connection(
        id="f" * 16,
        name="fx",
        installation="f" * 16,
        release="f" * 16,
        version="1",
        source="command",
        kind=None,
        runtime_revision=1,
        connection_revision=1,
        credential_version=0,
        reach=Reach(sandboxed=True, network=False, read=0, write=0, devices=0, local=True),
        timeout=None,
        state="ready",
        blocker=None,
        tools=(Tool("echo", _ECHO),),
    ),
)
_DIGEST = digest_of(_CATALOGUE)


async def _post(stream, path, request):
    """The runner's HTTP client costs more than the hub's answer does, and here they share the cores."""
    body, answer = to_json(request), b""
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
    await stream.send_all(head.encode() + body)
    while not answer.endswith(b"}"):
        if not (data := await stream.receive_some()):
            raise ConnectionResetError
        answer += data
    status, _, body = answer.partition(b"\r\n\r\n")
    if not status.startswith(b"HTTP/1.1 200"):
        raise Refusal.of(read(Problem, body))
    return read(Signed, body)


class LightDevice:
    def __init__(self, home):
        self.enrolment, self._trust = load_enrolment(home), load_trust(home)
        self._signer = Signer(self.enrolment.seed, home.channel)
        self.wire = self.failure = None
        """The wire is set while the device is online."""
        self.links = self.renewals = 0

    async def serve(self):
        """Reconnects for ever, at the pace of a runner."""
        pause, crowded = Backoff(cap=5), Backoff(8, 60)
        while True:
            try:
                await self._hold()
            except Refusal as refusal:
                if self.wire:
                    pause.reset()
                    crowded.reset()
                self.wire, self.failure = None, refusal
            await (crowded if self.failure.code is Code.OVERLOADED else pause).sleep()

    async def _hold(self):
        me, trust, signer = self.enrolment, self._trust, self._signer
        ticket, proof = await self._request_ticket()
        headers, asked_at = [("Authorization", f"Bearer {to_text(to_json(ticket))}")], steady_ms()
        async with open_websocket(trust.link, headers=headers, max_message_size=MAX_MESSAGE_BYTES) as socket:
            wire = Wire(socket.send_message, socket.get_message, 1 << 30)
            link = Link(wire, trust, signer, me.owner, proof, steady_ms)

            async def deliver(frame, arrived):
                if type(frame) is Welcome:
                    link.take_grant(frame.grant, proof.nonce, asked_at)
                    nursery.start_soon(self._keep, link, proof)
                elif type(frame) is Call:
                    wire.post(self._report(link, verify(frame, trust, link.fence, link.hub_time(arrived))))

            async def confirm(order):
                return b"null"

            with sole_refusal():
                async with trio.open_nursery() as nursery:
                    await wire.serve(deliver, confirm)

    async def _request_ticket(self):
        me = self.enrolment
        try:
            async with await trio.open_tcp_stream("127.0.0.1", urlsplit(self._trust.hub).port) as stream:
                signed = await _post(stream, CHALLENGE_PATH, Hello(me.device))
                asked = open_from_hub(Challenge, signed, Purpose.CHALLENGE, self._trust)
                proof = LeaseProof(me.device, me.generation, "stable", VERSION, _DIGEST, asked.nonce, token_hex(16))
                request = LeaseRequest(signed, self._signer.sign(Purpose.LEASE_PROOF, proof))
                return await _post(stream, LEASE_PATH, request), proof
        except (OSError, trio.BrokenResourceError) as error:
            raise Refusal(Code.TRANSPORT, repr(error)) from None

    async def _keep(self, link, proof):
        await link.wire.order(Order.of(PublishCatalogue(_CATALOGUE)))
        self.wire, self.links = link.wire, self.links + 1
        while True:
            await trio.sleep(max(link.fence.lease_until - link.now(), 0) / 3000)
            proof, asked_at = replace(proof, challenge=link.grant.challenge, nonce=token_hex(16)), steady_ms()
            grant = await link.wire.ask(RenewLease(self._signer.sign(Purpose.LEASE_PROOF, proof)), Signed)
            link.take_grant(grant, proof.nonce, asked_at)
            self.renewals += 1

    def _report(self, link, call):
        text, salt = f"{self.enrolment.name}: {call.body.arguments['text']}", call.body.salt
        result = to_json({"content": [{"type": "text", "text": text}]})
        receipt = Receipt(
            link.fence.device,
            link.fence.generation,
            link.fence.link,
            call.id,
            Event.SUCCEEDED,
            link.now(),
            Subject(call.capability.authority, call.capability.body_digest),
            result_digest=digest_bytes(result, salt.encode()),
        )
        return Report(self._signer.sign(Purpose.RECEIPT, receipt), salt, result)
