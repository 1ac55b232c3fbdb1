"""What a signed key update can and cannot do to a runner's trust."""

import pytest
from msgspec.structs import replace

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.rotation import KeyUpdate, apply_updates, current_key
from gatepost.capabilities.trust import TrustedKey, trust_for
from gatepost.daemon.hub.keys import HubKeys
from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Refusal

A, B, C = (Signer(bytes([n]) * 32, "stable") for n in range(3))


def key(signer, **fields):
    return TrustedKey(signer.id, signer.public_key, **fields)


def trust(*keys):
    return trust_for("stable", "https://hub.example.com", keys)


def update(signer, *keys):
    return signer.sign(Purpose.KEY_UPDATE, KeyUpdate(keys))


def test_a_replayed_update_restores_nothing():
    rotation = update(A, key(A, not_after=9), key(B))
    revocation = update(B, key(A, not_after=9, revoked=True), key(B))
    learnt = apply_updates(trust(key(A)), (rotation, revocation))
    assert learnt == trust(key(A, not_after=9, revoked=True), key(B))
    assert apply_updates(learnt, (rotation, update(B, key(A, not_after=99), key(B)))) == learnt


def test_a_dropped_key_does_not_come_back():
    assert apply_updates(trust(key(B)), (update(B, key(A, not_after=9), key(B)),)) == trust(key(B))


@pytest.mark.parametrize("held", [[key(A, revoked=True)], [key(A, not_after=2**62)], []])
def test_a_revoked_replaced_or_unknown_key_moves_nothing(held):
    known = trust(*held, key(B))
    assert apply_updates(known, (update(A, key(A, not_after=9), key(C)),)) == known


@pytest.mark.parametrize(
    "signed",
    [
        update(A, key(A, not_after=9, revoked=True), key(B)),
        update(A, key(B)),
        update(A, key(A), key(B)),
        update(A, key(A, not_after=9)),
        update(A, key(A, not_after=9), TrustedKey(B.id, C.public_key)),
        replace(update(C, key(A, not_after=9), key(B)), key=A.id),
        Signer(bytes(32), "beta").sign(Purpose.KEY_UPDATE, KeyUpdate((key(A, not_after=9), key(B)))),
        A.sign(Purpose.CALL, KeyUpdate((key(A, not_after=9), key(B)))),
        A.sign_bytes(Purpose.KEY_UPDATE, to_json({"keys": [key(A)], "hub": "https://other.example.com"})),
    ],
    ids=["own revocation", "own removal", "two current", "none current", "id", "signer", "channel", "purpose", "hub"],
)
def test_an_update_that_breaks_a_rule_is_refused(signed):
    with pytest.raises(Refusal):
        apply_updates(trust(key(A)), (signed,))


def test_a_runner_catches_up_from_any_point_long_after_the_overlaps(tmp_path):
    keys = HubKeys(tmp_path, "stable")
    held = [trust(*keys.trusted)]
    for day in range(1, 6):
        keys.save(keys.file.rotated(day * 86_400_000, 60_000))
        keys.save(keys.file.revoking(current_key(held[-1]), day * 86_400_000))
        held.append(apply_updates(held[-1], keys.updates_from(current_key(held[-1]))))
    for known in held:
        learnt = apply_updates(known, keys.updates_from(current_key(known)))
        assert [k.id for k in learnt.keys if not k.revoked] == [keys.signer.id] and len(learnt.keys) == 2


def test_a_pod_keeps_its_keys_if_the_file_goes_back_or_is_damaged(tmp_path):
    keys = HubKeys(tmp_path, "stable")
    older, sealed = keys.path.read_bytes(), keys.seal("note", b"kept")
    keys.save(keys.file.rotated(0, 60_000))
    signer = keys.signer
    for content in older, older[:-9], HubKeys(tmp_path / "other", "stable").path.read_bytes():
        keys.path.write_bytes(content)
        with pytest.raises(Refusal, match="server_signing_unavailable"):
            keys.reload()
    assert keys.signer is signer and keys.unseal("note", sealed) == b"kept"
