"""Agent tokens, and how a holder narrows one offline.

A token holds one private key. The hub stores the public half of the first. To narrow a token, its holder signs a
block of caveats and a new public key, then hands on the blocks with the new private key in place of the old. The
last block cannot be dropped, because that would need the key before it.
"""

import posixpath
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec

from gatepost.protocol.calls import PathCaveat
from gatepost.protocol.codec import Codec, Json, Message, Tagged, canonical, from_text, to_text
from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.frames import Signed

from .keys import KEY_BYTES, Purpose, Signer, open_signed

MAX_DEPTH = 8
MAX_LENGTH = 8192
_PREFIX = "gpa_"

_Key = Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]


class Tools(Tagged, frozen=True):
    """The tool's `PLUGIN__TOOL` name matches one of these."""

    globs: tuple[str, ...]


class Expires(Tagged, frozen=True):
    at: float
    """Seconds since 1970."""


class OneOf(Tagged, frozen=True):
    """With one value, this is equality."""

    argument: str
    values: tuple[str, ...]
    """Each as canonical JSON, so that 1, "1" and true all differ."""

    @classmethod
    def of(cls, argument: str, *values: Any) -> "OneOf":
        return cls(argument, tuple(canonical(value).decode() for value in values))


class Range(Tagged, frozen=True):
    argument: str
    low: int | float | None
    high: int | float | None


class Under(Tagged, frozen=True):
    argument: str
    folder: str


Caveat = Tools | Expires | OneOf | Range | Under


class _Block(Message, frozen=True):
    after: str
    caveats: tuple[Caveat, ...]
    next_key: _Key


class _Token(Message, frozen=True, array_like=True):
    channel: str
    device: bytes
    id: bytes
    seed: _Key
    root_key: bytes = b""
    blocks: Annotated[tuple[tuple[bytes, bytes], ...], msgspec.Meta(max_length=MAX_DEPTH)] = ()

    def __str__(self) -> str:
        return _PREFIX + to_text(_TOKEN.encode(self))


_TOKEN: Codec[_Token] = Codec(_Token, binary=True)


@dataclass(frozen=True, slots=True)
class Chain:
    """A token whose holder has proved the whole chain from `root_key`. The hub must still find that key live."""

    id: str
    device: str
    channel: str
    root_key: bytes
    lineage: str
    """Each descendant's lineage starts with this."""
    caveats: tuple[Caveat, ...]
    expires_at: float

    def allows_tool(self, name: str) -> bool:
        return all(matches(name, caveat.globs) for caveat in self.caveats if isinstance(caveat, Tools))

    def check_arguments(self, arguments: Json) -> tuple[PathCaveat, ...]:
        """Refuses arguments outside a caveat. Gives the path caveats, for the device to check again."""
        paths = []
        for caveat in self.caveats:
            if isinstance(caveat, Tools | Expires):
                continue
            if caveat.argument not in arguments or not _holds(caveat, arguments[caveat.argument]):
                raise Refusal(Code.NOT_PERMITTED, f"This token needs {caveat.argument!r} to be {_wanted(caveat)}.")
            if isinstance(caveat, Under):
                paths.append(PathCaveat(caveat.argument, caveat.folder))
        return tuple(paths)

    def opens(self, lineage: str | None) -> bool:
        """What a token stored opens only to that token and its ancestors."""
        return lineage is not None and lineage.startswith(self.lineage)


def mint(channel: str, device: str, token_id: str, seed: bytes) -> tuple[str, bytes]:
    """A root token from 32 random bytes, and the public key that the hub stores. Ids are hex."""
    token = _Token(channel, bytes.fromhex(device), bytes.fromhex(token_id), seed)
    return str(token), Signer(seed, channel).public_key


def narrow(text: str, caveats: tuple[Caveat, ...], seed: bytes) -> str:
    """A token that allows what `text` does and all the caveats do. `seed` is 32 random bytes."""
    chain, token = verify_token(text), _read(text)
    if len(token.blocks) == MAX_DEPTH:
        raise Refusal(Code.TOO_LARGE, f"A token can be narrowed at most {MAX_DEPTH} times.")
    block = _Block(chain.lineage, caveats, Signer(seed, token.channel).public_key)
    signed = Signer(token.seed, token.channel).sign(Purpose.NARROWING, block)
    blocks = (*token.blocks, (signed.payload, signed.signature))
    narrowed = str(_Token(token.channel, token.device, token.id, seed, chain.root_key, blocks))
    if len(narrowed) > MAX_LENGTH:
        raise Refusal(Code.TOO_LARGE, f"A token can be at most {MAX_LENGTH} characters long.")
    return narrowed


def verify_token(text: str) -> Chain:
    try:
        token = _read(text)
        held = Signer(token.seed, token.channel).public_key
        key = root_key = token.root_key or held
        lineage = token.id.hex() + "/"
        caveats: list[Caveat] = []
        for payload, signature in token.blocks:
            block = open_signed(_Block, Signed("", payload, signature), key, Purpose.NARROWING, token.channel)
            if block.after != lineage:
                raise Refusal(Code.BAD_SIGNATURE)
            key = block.next_key
            lineage += digest_bytes(payload)[:32] + "/"
            caveats += block.caveats
        if key != held:
            raise Refusal(Code.BAD_SIGNATURE)
    except Refusal:
        raise Refusal(Code.UNAUTHORIZED, "The token is cut short, altered, or has an unknown caveat.") from None
    expires_at = min((caveat.at for caveat in caveats if isinstance(caveat, Expires)), default=float("inf"))
    return Chain(token.id.hex(), token.device.hex(), token.channel, root_key, lineage, tuple(caveats), expires_at)


def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _read(text: str) -> _Token:
    if len(text) > MAX_LENGTH or not text.startswith(_PREFIX):
        raise Refusal(Code.UNAUTHORIZED)
    return _TOKEN.decode(from_text(text.removeprefix(_PREFIX)))


def _holds(caveat: OneOf | Range | Under, value: Any) -> bool:
    match caveat:
        case OneOf():
            return canonical(value).decode() in caveat.values
        case Range(low=low, high=high):
            return (
                type(value) in (int, float, Decimal)
                and (low is None or low <= value)
                and (high is None or value <= high)
            )
        case Under():
            paths = value if isinstance(value, list) and value else [value]
            return all(isinstance(path, str) and _may_be_under(path, caveat.folder) for path in paths)


def _may_be_under(path: str, folder: str) -> bool:
    """Where one is relative and the other is not, only the device can tell."""
    if "\0" in path or ".." in path.split("/"):
        return False
    if posixpath.isabs(path) != posixpath.isabs(folder):
        return True
    folder = posixpath.normpath(folder)
    return folder == "." or (posixpath.normpath(path) + "/").startswith(folder.rstrip("/") + "/")


def _wanted(caveat: OneOf | Range | Under) -> str:
    match caveat:
        case OneOf():
            return " or ".join(caveat.values)
        case Range(low=low, high=high):
            return (
                "a number"
                + (f" from {low}" if low is not None else "")
                + (f" up to {high}" if high is not None else "")
            )
        case Under():
            return f"a path under {caveat.folder}"
