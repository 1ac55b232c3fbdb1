"""A capability and its body. Both are signed again after mutation, so that they get past the signature."""

import msgspec

from gatepost.capabilities.call import verify
from gatepost.capabilities.keys import Purpose
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Call

from ..samples import AUTHORITY, BODY, CALL, CAPABILITY, CONNECTION, CONTRACT, HUB, ID, NOW, TOOL, TRUST, fence

SEEDS = [msgspec.msgpack.encode([CALL.capability.payload, BODY])]


def check(data):
    try:
        payload, body = msgspec.msgpack.decode(data, type=tuple[bytes, bytes])
    except msgspec.DecodeError:
        raise Refusal(Code.PROTOCOL) from None
    payload = payload.replace(CAPABILITY.body_digest.encode(), digest_bytes(body).encode())
    standing = fence()
    call = verify(Call(ID, HUB.sign_bytes(Purpose.CALL, payload), body), TRUST, standing, NOW)
    standing.check(call, CONNECTION, (TOOL, digest_of(CONTRACT)), NOW)

    passed = call.capability
    for name in "key", "owner", "device", "channel", "app_version", "link", "call":
        assert getattr(passed, name) == getattr(CAPABILITY, name)
    assert passed.authority == AUTHORITY and passed.approval.kind == "intent" and passed.token != "revoked"
    assert NOW < passed.expires_at <= passed.issued_at + 10_000
