"""One valid call, with the keys and records that make it so."""

from gatepost.capabilities.call import Capability, Fence
from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.trust import TrustedKey, trust_for
from gatepost.protocol.calls import Approval, Body, PathCaveat, authority_of
from gatepost.protocol.catalogue import Connection, Reach, Tool
from gatepost.protocol.codec import to_json
from gatepost.protocol.contracts import read_contract
from gatepost.protocol.digests import digest_bytes, digest_of
from gatepost.protocol.frames import Call

NOW, ID = 1_000_000, "ab" * 8
HUB = Signer(b"h" * 32, "stable")
TRUST = trust_for("stable", "https://hub.example.com", [TrustedKey(HUB.id, HUB.public_key, 0, 2 * NOW)])

DEFINITION = {
    "name": "save",
    "description": "Saves.",
    "inputSchema": {
        "type": "object",
        "properties": {"path": {"$ref": "#/$defs/path", "x-mcp-header": "Path"}, "n": {"type": "integer"}},
        "$defs": {"path": {"type": "string", "pattern": "^(?!x)"}},
    },
    "outputSchema": {"type": "object", "properties": {"shot": {"type": "boolean"}}},
    "annotations": {"readOnlyHint": False, "title": "Save"},
    "_meta": {"gatepost": {"artifacts": [{"name": "shot", "when": {"field": "shot", "equals": True}}]}},
}
CONTRACT = read_contract(DEFINITION)
TOOL = Tool("save", CONTRACT)
REACH = Reach(True, True, 0, 1, 0, False)
CONNECTION = Connection(ID, "notes", ID, ID, "1", "command", None, 1, 2, 3, REACH, None, "ready", None, (TOOL,))
AUTHORITY = authority_of(CONNECTION, "save", digest_of(CONTRACT), 1, 4)

BODY = to_json(Body("plugin-provider/1", "tools.call", "salt", {"path": "/a/b", "n": 1}, "key"))
CAPABILITY = Capability(
    *(HUB.id, "me", ID, "stable", "0.1.0", ID, ID, ID, AUTHORITY, digest_of(AUTHORITY), digest_bytes(BODY)),
    *(NOW, NOW + 10_000, NOW + 60_000, Approval("intent", "me", ID), (PathCaveat("path", "/a"),)),
)
CALL = Call(ID, HUB.sign(Purpose.CALL, CAPABILITY), BODY)


def fence():
    return Fence("me", ID, 1, "stable", "0.1.0", ID, NOW + 30_000, {ID: 4}, {"revoked"})
