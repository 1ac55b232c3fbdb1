"""The hash tree that lets one signature cover a group of messages, each of which can still be checked alone.

A message's path is the hashes beside it on the way to the root. The lesser of two hashes always goes first, so a path
needs no directions. Leaves and nodes have different prefixes, so a node cannot pass for a message.
"""

from collections.abc import Sequence
from hashlib import sha256

_HASH_BYTES = 32
_DEPTH = 5
GROUP_SIZE = 1 << _DEPTH


def grow(payloads: Sequence[bytes]) -> tuple[bytes, list[bytes]]:
    """The root over at most `GROUP_SIZE` payloads, and the path of each."""
    level, paths, depth = [_leaf(payload) for payload in payloads], [b""] * len(payloads), 0
    while len(level) > 1:
        if len(level) % 2:
            level.append(level[-1])
        paths = [path + level[(index >> depth) ^ 1] for index, path in enumerate(paths)]
        level, depth = list(map(_node, level[::2], level[1::2])), depth + 1
    return level[0], paths


def climb(payload: bytes, path: bytes) -> bytes | None:
    """The root that the path leads to, or None if no group has such a path."""
    if len(path) % _HASH_BYTES or len(path) > _DEPTH * _HASH_BYTES:
        return None
    node = _leaf(payload)
    for start in range(0, len(path), _HASH_BYTES):
        node = _node(node, path[start : start + _HASH_BYTES])
    return node


def _leaf(payload: bytes) -> bytes:
    return sha256(b"\0" + payload).digest()


def _node(one: bytes, other: bytes) -> bytes:
    return sha256(b"\1" + (one + other if one < other else other + one)).digest()
