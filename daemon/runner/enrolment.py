"""This machine's enrolment and trust file: making them with a pairing code, and reading them."""

from secrets import token_bytes

import msgspec

from gatepost.capabilities.keys import KEY_BYTES, Purpose, Signer
from gatepost.capabilities.pairing import Enrol, Introduction, read_pairing, verify_enrolled
from gatepost.capabilities.trust import Trust, origin_of, read_trust, trust_for
from gatepost.daemon.home import Home, private_folder, write_private
from gatepost.protocol.codec import Message, convert, to_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import ENROL_PATH

from .handshake import open_hub_client, request_ticket


class Enrolment(Message, frozen=True):
    owner: str
    device: str
    name: str
    generation: int
    seed: bytes


def load_enrolment(home: Home) -> Enrolment:
    try:
        return msgspec.json.decode(home.enrolment.read_bytes(), type=Enrolment)
    except FileNotFoundError:
        raise Refusal(Code.NOT_ENROLLED, f"This machine is not enrolled on the channel {home.channel}.") from None
    except (OSError, ValueError) as error:
        cause = f"{home.enrolment} cannot be read: {error}"
        raise Refusal(Code.FILE_INVALID, cause, Code.NOT_ENROLLED.remedy) from None


def load_trust(home: Home) -> Trust:
    try:
        return read_trust((home.device / "trust.json").read_bytes(), home.channel)
    except OSError as error:
        raise Refusal(Code.TRUST_CONFIG_INVALID, f"The trust file cannot be read: {error.strerror}.") from None


def save_trust(home: Home, trust: Trust) -> None:
    write_private(home.device / "trust.json", trust.to_file())


def move_hub(home: Home, url: str) -> None:
    """For a hub in the same home that has come up on another port. Its keys stay pinned."""
    trust = load_trust(home)
    if trust.hub != url:
        save_trust(home, trust_for(trust.channel, url, trust.keys))


async def enrol(home: Home, code: str, name: str) -> Enrolment:
    pairing = read_pairing(code)
    if pairing.channel != home.channel:
        remedy = f"Run it with --channel {pairing.channel}."
        raise Refusal(Code.PAIRING_INVALID, f"The code is for another channel than {home.channel}.", remedy)
    try:
        asked = convert({"secret": pairing.secret, "name": name}, Enrol)
    except Refusal:
        remedy = "Use up to 63 letters, digits, dots, dashes and underscores."
        raise Refusal(Code.INVALID_REQUEST, f"{name!r} cannot be a device's name.", remedy) from None
    await _refuse_if_enrolled(home)
    private_folder(home.device)
    signer, origin = Signer(seed := token_bytes(KEY_BYTES), home.channel), origin_of(pairing.hub)
    async with open_hub_client(origin) as hub:
        request = Introduction(signer.public_key, signer.sign(Purpose.ENROL, asked))
        enrolled = verify_enrolled(await hub.post(ENROL_PATH, request, Introduction), pairing, signer.public_key)
    enrolment = Enrolment(enrolled.owner, enrolled.device, enrolled.name, enrolled.generation, seed)
    save_trust(home, trust_for(home.channel, origin, enrolled.keys))
    write_private(home.enrolment, to_json(enrolment))
    return enrolment


async def _refuse_if_enrolled(home: Home) -> None:
    """An enrolment is replaced only when its hub no longer honours it, or cannot be reached."""
    try:
        old = load_enrolment(home)
        await request_ticket(
            load_trust(home), Signer(old.seed, home.channel), old.device, old.generation, digest_of([])
        )
    except Refusal:
        return
    raise Refusal(
        Code.CONFLICT,
        f"This machine is already enrolled as {old.name}.",
        f"Start it with `gatepost runner`. To enrol afresh, first run `gatepost device revoke {old.name}` on its hub.",
    )
