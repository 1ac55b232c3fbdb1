"""Each check on the trust file has its own words."""

import pytest
from msgspec.structs import replace

from gatepost.capabilities.keys import Signer
from gatepost.capabilities.trust import TrustedKey, check_validity, origin_of, read_trust, trust_for
from gatepost.protocol.errors import Refusal
from gatepost.protocol.frames import LINK_PATH

HUB, OLD = (TrustedKey(s.id, s.public_key) for s in (Signer(b"h" * 32, "stable"), Signer(b"o" * 32, "stable")))
TRUST = trust_for("stable", "https://hub.example.com", [HUB])


def check(trust):
    check_validity(read_trust(trust.to_file(), "stable"), HUB.id, 100)


def test_a_good_file_passes():
    check(replace(TRUST, link=f"wss://HUB.example.com:443{LINK_PATH}"))
    assert read_trust(TRUST.to_file().replace(b"\n", b"\r\n"), "stable") == TRUST


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"channel": "dev"}, "for the channel 'dev'"),
        ({"link": f"wss://other.example.com{LINK_PATH}"}, "another origin"),
        ({"link": f"wss://hub.example.com:8443{LINK_PATH}"}, "another origin"),
        ({"link": f"ws://hub.example.com{LINK_PATH}"}, "not encrypted"),
        ({"hub": "http://hub.example.com", "link": f"ws://hub.example.com{LINK_PATH}"}, "not encrypted"),
        ({"link": f"wss://hub.example.com{LINK_PATH}/"}, "a path other than"),
        ({"link": f"wss://hub.example.com{LINK_PATH}?to=x"}, "a path other than"),
        ({"keys": ()}, "no key that is not revoked"),
        ({"keys": (replace(HUB, revoked=True),)}, "no key that is not revoked"),
        ({"keys": (replace(HUB, not_after=100),)}, "no key that is valid now"),
        ({"keys": (replace(HUB, not_before=101),)}, "no key that is valid now"),
        ({"keys": (OLD,)}, "does not hold the key that the hub signs with"),
        ({"keys": (OLD, replace(HUB, revoked=True))}, "hub's key as revoked"),
        ({"keys": (replace(OLD, id=HUB.id),)}, "does not match its id"),
    ],
)
def test_a_failed_check_is_named(change, words):
    with pytest.raises(Refusal, match=f"trust_config_invalid.*{words}"):
        check(replace(TRUST, **change))


@pytest.mark.parametrize(
    "data", [b"", b"{}", b'{"extra": 1,' + TRUST.to_file()[1:], b'{"hub": "",' + TRUST.to_file()[1:]]
)
def test_a_malformed_file_is_refused(data):
    with pytest.raises(Refusal, match="trust_config_invalid"):
        read_trust(data, "stable")


def test_plain_http_is_for_loopback_alone():
    assert [origin_of(f"http://{host}:81/") for host in ("localhost", "[::1]")] == [
        "http://localhost:81",
        "http://[::1]:81",
    ]
    for url in "http://127.0.0.1.example.com", "https://a@hub", "https://hub/path", "https://hub:x", "hub":
        with pytest.raises(Refusal):
            origin_of(url)
