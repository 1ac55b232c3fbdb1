"""The trust file, a validly signed update to its keys, and a pairing code."""

from contextlib import suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.pairing import Pairing, read_pairing
from gatepost.capabilities.rotation import KeyUpdate, apply_updates
from gatepost.capabilities.trust import TrustedKey, check_validity, is_loopback, origin_of, read_trust
from gatepost.protocol.codec import from_text, to_json, to_text
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import LINK_PATH

from ..samples import HUB, NOW, TRUST

_CURRENT = replace(TRUST, keys=(replace(TRUST.keys[0], not_after=None),))
_NEXT = Signer(b"n" * 32, "stable")
_UPDATE = to_json(KeyUpdate((*TRUST.keys, TrustedKey(_NEXT.id, _NEXT.public_key))))

SEEDS = [TRUST.to_file(), _UPDATE, from_text(str(Pairing(TRUST.hub, "stable", b"f" * 32, b"s" * 16))[4:])]


def check(data):
    with suppress(Refusal):
        origin_of(read_pairing("gpp_" + to_text(data)).hub)
    with suppress(Refusal):
        updated = apply_updates(_CURRENT, (HUB.sign_bytes(Purpose.KEY_UPDATE, data),))
        assert replace(updated, keys=()) == replace(TRUST, keys=())
    with suppress(Refusal):
        trust = read_trust(data, "stable")
        check_validity(trust, HUB.id, NOW)
        link = urlsplit(trust.link)
        assert (trust.channel, link.path, link.hostname) == ("stable", LINK_PATH, urlsplit(trust.hub).hostname)
        assert link.scheme == "wss" or is_loopback(link.hostname)
