"""SHA-256 digests, written in lower-case hex."""

from hashlib import sha256

from .codec import canonical


def digest_bytes(data: bytes, salt: bytes = b"") -> str:
    state = sha256(salt)
    state.update(data)
    return state.hexdigest()


def digest_of(value: object) -> str:
    """The digest of a value's canonical JSON."""
    return sha256(canonical(value)).hexdigest()
