"""Feeds one target. Usage: python -m fuzz.engine TARGET CORPUS_OR_SAVED_INPUT [libFuzzer options]

msgspec parses in C, where atheris sees no branches, so most changed bytes would get no further than that. Half of the
mutations therefore change one node of the decoded document instead.
"""

import importlib
import random
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import msgspec

ODD = [
    *(None, True, False, 0, -1, 1, 2**31, 2**63, 1.5, 1e308),
    *("", "\0", "..", "/", "../x", "好\u202e", "${user_config.x}", "a" * 300, "ab" * 8, "#", "(a*)*$"),
    *([], {}, [[]], [None], {"": {}}, {"type": "text"}, {"$ref": "#"}),
]


def mutate(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        for form in msgspec.json, msgspec.msgpack:
            with suppress(msgspec.MsgspecError, RecursionError, UnicodeError, OverflowError, TypeError):
                return form.encode(change_node([form.decode(data)], chance))[:max_size]
    return atheris.Mutate(data, max_size)


def change_node(root, chance):
    places, holders = [], [root]
    for holder in holders:
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            if isinstance(holder[key], dict | list):
                holders.append(holder[key])
    (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
    way = chance.random()
    if way < 0.2 and holder is not root:
        del holder[key]
    elif way < 0.4:
        holder[key] = msgspec.msgpack.decode(msgspec.msgpack.encode(other[other_key]))
    elif way < 0.6 and isinstance(holder[key], bytes):
        holder[key] = mutate(holder[key], len(holder[key]) + 400, chance.getrandbits(32))
    else:
        holder[key] = chance.choice(ODD)
    return root[0]


def main():
    name, corpus = sys.argv.pop(1), Path(sys.argv[1])
    with atheris.instrument_imports(include=["gatepost"]):
        target = importlib.import_module(f"fuzz.targets.{name}")
        from gatepost.protocol.errors import Refusal
        from gatepost.protocol.mcp import RpcError

    def feed(data):
        with suppress(Refusal, RpcError):
            target.check(data)

    for number, seed in enumerate(target.SEEDS if corpus.is_dir() else ()):
        target.check(seed)
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, feed, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
