"""The runner's requests to its hub before there is a link: a challenge, then a proof, for a link ticket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_hex
from typing import TypeVar

import httpx
import msgspec
import trio

from gatepost.capabilities.keys import Purpose, Signer, open_signed
from gatepost.capabilities.tickets import Challenge, Hello, LeaseProof, LeaseRequest
from gatepost.capabilities.trust import Trust, check_validity, signing_key
from gatepost.daemon.outbound import http_client, transport_refusal
from gatepost.protocol import VERSION
from gatepost.protocol.codec import MALFORMED, to_json
from gatepost.protocol.errors import Code, Problem, Refusal
from gatepost.protocol.frames import CHALLENGE_PATH, LEASE_PATH, Signed
from gatepost.protocol.orders import read

T = TypeVar("T")

_ANSWER_BYTES = 64 * 1024
_ANSWER_SECONDS = 15


class HubClient:
    def __init__(self, client: httpx.AsyncClient, origin: str) -> None:
        self._client, self._origin = client, origin

    async def post(self, path: str, request: object, kind: type[T]) -> T:
        body = b""
        try:
            with trio.fail_after(_ANSWER_SECONDS):
                async with self._client.stream("POST", self._origin + path, content=to_json(request)) as response:
                    async for part in response.aiter_raw():
                        body += part[: _ANSWER_BYTES - len(body)]
        except (httpx.HTTPError, trio.TooSlowError) as error:
            raise transport_refusal(error, self._origin) from None
        if response.status_code == 200:
            return read(kind, body)
        try:
            raise Refusal.of(msgspec.json.decode(body, type=Problem))
        except MALFORMED:
            code = Code.TRANSPORT if response.is_server_error else Code.PROTOCOL
            raise Refusal(code, f"{self._origin} answered HTTP {response.status_code}, as no hub would.") from None


@asynccontextmanager
async def open_hub_client(origin: str) -> AsyncIterator[HubClient]:
    async with http_client(headers={"Content-Type": "application/json", "Accept-Encoding": "identity"}) as client:
        yield HubClient(client, origin)


async def request_ticket(
    trust: Trust, signer: Signer, device: str, generation: int, catalogue: str
) -> tuple[Signed, LeaseProof]:
    """A link ticket, and the proof that it was given for."""
    async with open_hub_client(trust.hub) as hub:
        signed = await hub.post(CHALLENGE_PATH, Hello(device), Signed)
        challenge = open_from_hub(Challenge, signed, Purpose.CHALLENGE, trust)
        check_validity(trust, signed.key, challenge.issued_at)
        proof = LeaseProof(device, generation, trust.channel, VERSION, catalogue, challenge.nonce, token_hex(16))
        return await hub.post(LEASE_PATH, LeaseRequest(signed, signer.sign(Purpose.LEASE_PROOF, proof)), Signed), proof


def open_from_hub(kind: type[T], signed: Signed, purpose: Purpose, trust: Trust) -> T:
    """For a message that itself tells the time. The caller then checks the key's validity at that time."""
    return open_signed(kind, signed, signing_key(trust, signed.key).public_key, purpose, trust.channel)
