"""A device's life at the hub: pairing, enrolment and revocation."""

from secrets import token_bytes, token_hex

from gatepost.capabilities.keys import Purpose, open_signed
from gatepost.capabilities.pairing import PAIRING_SECONDS, Enrol, Enrolled, Introduction, Pairing, fingerprint
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

from .changes import changing
from .database import load_queries
from .hub import Hub

SQL = load_queries(__file__)


async def make_pairing(hub: Hub, owner: str, owner_commands: bool) -> str:
    """A code that works once, for `PAIRING_SECONDS`. An owner comes into being with their first."""
    pairing = Pairing(hub.url, hub.settings.channel, fingerprint(hub.keys.signer.public_key), token_bytes(16))
    await hub.db.run(
        SQL.pair,
        digest=digest_bytes(pairing.secret),
        owner=owner,
        owner_commands=owner_commands,
        seconds=PAIRING_SECONDS,
    )
    return str(pairing)


async def enrol(hub: Hub, request: Introduction) -> Introduction:
    """A refusal leaves the pairing code unused."""
    signer, key = hub.keys.signer, request.public_key
    asked = open_signed(Enrol, request.signed, key, Purpose.ENROL, hub.settings.channel)
    async with hub.db.transaction() as tx:
        if not (pairing := await tx.row(SQL.use_pairing, digest=digest_bytes(asked.secret))):
            raise Refusal(Code.PAIRING_INVALID)
        owner, owner_commands = pairing
        row = await tx.row(SQL.enrol, device=token_hex(8), owner=owner, name=asked.name, owner_commands=owner_commands)
        if row is None:
            raise Refusal(
                Code.CONFLICT,
                f"A device named {asked.name} is already enrolled.",
                f"Choose another name, or run `gatepost device revoke {asked.name}` on the hub first.",
            )
        device, generation = row
        if not await tx.run(SQL.add_key, device=device, generation=generation, public_key=key):
            raise Refusal(Code.CONFLICT, "That key has been enrolled before.")
    enrolled = Enrolled(owner, device, asked.name, generation, key, hub.keys.trusted)
    return Introduction(signer.public_key, signer.sign(Purpose.ENROLLED, enrolled))


async def device_key(hub: Hub, device: str, generation: int) -> bytes:
    if row := await hub.db.row(SQL.key, device=device, generation=generation):
        return bytes(row[0])
    raise Refusal(Code.LEASE_FAILED, "The hub does not know this device.", "Enrol it again with a new pairing code.")


async def revoke(hub: Hub, device: str) -> None:
    """Advances the generation, which ends the device's link, tickets, tokens and waiting calls."""
    async with changing(hub, device) as tx:
        await tx.run(SQL.revoke, device=device)
