from hashlib import sha256

import pytest
from msgspec.structs import replace
from nacl.signing import VerifyKey

from gatepost.capabilities.groups import GROUP_SIZE, grow
from gatepost.capabilities.keys import Purpose, Signer, open_signed
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed

SIGNER = Signer(b"s" * 32, "stable")


def opened(signed, key=SIGNER.public_key, purpose=Purpose.CALL, channel="stable"):
    try:
        return open_signed(int, signed, key, purpose, channel)
    except Refusal as refusal:
        return refusal.code


@pytest.mark.parametrize("size", range(2 * GROUP_SIZE + 2))
def test_each_message_of_a_group_verifies_alone(size):
    signed = SIGNER.sign_together(Purpose.CALL, range(size))
    assert [opened(one) for one in signed] == list(range(size))
    assert len({one.signature[:64] for one in signed}) == -(-size // GROUP_SIZE)


def test_a_lone_message_has_a_plain_signature():
    assert SIGNER.sign_together(Purpose.CALL, [7]) == [SIGNER.sign(Purpose.CALL, 7)]


def test_a_root_that_has_verified_vouches_for_nothing_else():
    first, second, third = SIGNER.sign_together(Purpose.CALL, [1, 2, 3])
    assert opened(first) == 1
    signature = first.signature
    flipped = [signature[:at] + bytes([signature[at] ^ 1]) + signature[at + 1 :] for at in range(len(signature))]
    cut = [signature[:end] for end in range(len(signature))]
    for other in (*flipped, *cut, signature + b"\0", signature + bytes(32), second.signature, third.signature):
        assert opened(replace(first, signature=other)) is Code.BAD_SIGNATURE
    assert opened(replace(first, payload=b"4")) is Code.BAD_SIGNATURE
    assert opened(first, key=Signer(b"t" * 32, "stable").public_key) is Code.BAD_SIGNATURE
    assert opened(first, channel="dev") is Code.BAD_SIGNATURE
    for purpose in set(Purpose) - {Purpose.CALL}:
        assert opened(first, purpose=purpose) is Code.BAD_SIGNATURE


def test_neither_a_root_nor_a_node_passes_for_a_message():
    first, second, *_ = SIGNER.sign_together(Purpose.CALL, [1, 2, 3, 4])
    shared, children = first.signature[:64], b"".join(sorted([first.signature[64:96], second.signature[64:96]]))
    root, _ = grow([b"1", b"2", b"3", b"4"])
    assert opened(Signed("", root, shared)) is Code.BAD_SIGNATURE
    for payload in children, b"\1" + children:
        assert opened(Signed("", payload, shared + first.signature[96:])) is Code.BAD_SIGNATURE


def test_a_path_longer_than_any_group_has_is_refused():
    root, paths = grow([b"%d" % number for number in range(GROUP_SIZE + 1)])
    assert opened(Signed("", b"0", SIGNER.sign_bytes("call-group", root).signature + paths[0])) is Code.BAD_SIGNATURE


def test_the_manual_is_enough_to_verify_a_grouped_receipt():
    for signed in SIGNER.sign_together(Purpose.RECEIPT, range(5)):
        node = sha256(b"\0" + signed.payload).digest()
        for start in range(64, len(signed.signature), 32):
            node = sha256(b"\1" + b"".join(sorted([node, signed.signature[start : start + 32]]))).digest()
        covered = b"gatepost/1\0receipt-group\0stable\0" + node
        assert VerifyKey(SIGNER.public_key).verify(covered, signed.signature[:64]) == covered
