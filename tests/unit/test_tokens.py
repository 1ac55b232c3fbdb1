import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.capabilities.keys import Purpose, Signer
from gatepost.capabilities.tokens import MAX_DEPTH, Expires, OneOf, Range, Tools, Under, mint, narrow, verify_token
from gatepost.protocol.codec import from_text, to_text
from gatepost.protocol.errors import Refusal

ROOT, ROOT_KEY = mint("stable", "d0" * 8, "70" * 8, b"r" * 32)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
names = st.sampled_from("xy")
paths = st.sampled_from(["/a", "/a/b", "/ab", "/a/../c", "a", "a/b", "/"])
values = st.integers(0, 3) | st.booleans() | paths | st.lists(paths, max_size=2)
caveats = st.lists(
    st.builds(Tools, st.lists(st.sampled_from(["*", "p__*", "p__a", "q__b"]), max_size=2).map(tuple))
    | st.builds(Expires, st.floats(0, 3))
    | st.builds(OneOf.of, names, values, values)
    | st.builds(Range, names, st.none() | st.integers(0, 3), st.none() | st.integers(0, 3))
    | st.builds(Under, names, paths),
    max_size=2,
).map(tuple)
calls = st.tuples(st.sampled_from(["p__a", "p__b", "q__b"]), st.dictionaries(names, values), st.integers(0, 3))


def allows(token, tool="p__a", arguments=None, now=0):
    chain = verify_token(token)
    try:
        chain.check_arguments(arguments or {})
    except Refusal as refusal:
        assert refusal.code == "not_permitted"
        return False
    return chain.allows_tool(tool) and now < chain.expires_at


def parts_of(token):
    return msgspec.msgpack.decode(from_text(token.removeprefix("gpa_")))


def token_of(parts):
    return "gpa_" + to_text(msgspec.msgpack.encode(parts))


def is_live(token):
    try:
        return verify_token(token).root_key == ROOT_KEY
    except Refusal as refusal:
        assert refusal.code == "unauthorized"
        return False


@seeded
@given(st.lists(caveats, min_size=1, max_size=3), st.lists(calls, min_size=5, max_size=10))
def test_promise_8_a_narrowed_token_never_allows_more_than_its_parent(steps, tries):
    parent = ROOT
    for number, step in enumerate(steps):
        child, sibling = (narrow(parent, step, bytes([number, side]) * 16) for side in (0, 1))
        assert is_live(child)
        assert all(allows(parent, *call) for call in tries if allows(child, *call))
        older, younger = verify_token(parent), verify_token(child)
        assert older.opens(younger.lineage) and younger.opens(younger.lineage)
        assert not younger.opens(older.lineage) and not younger.opens(verify_token(sibling).lineage)
        assert younger.caveats[: len(older.caveats)] == older.caveats
        parent = child


@pytest.mark.parametrize(
    ("caveat", "good", "bad"),
    [
        (OneOf.of("x", 1, "a"), [1, "a"], [True, "1", 1.5, None, [1]]),
        (Range("x", 1, 9007199254740992), [1, 2.5, 9007199254740992], [0, True, "2", 9007199254740993]),
        (Under("x", "/a"), ["/a", "/a//b", ["/a/b", "/a/c"]], ["/ab", "/a/../b", "/", 5, [], ["/a", "/b"], "/a/\0"]),
    ],
)
def test_a_caveat_refuses_an_absent_mistyped_or_outside_argument(caveat, good, bad):
    token = narrow(ROOT, (caveat,), b"c" * 32)
    assert [value for value in [*good, *bad] if allows(token, arguments={"x": value})] == good
    assert not allows(token, arguments={"y": good[0]})


def test_a_holder_cannot_shorten_reorder_or_alter_the_chain():
    token = narrow(narrow(ROOT, (Tools(("p__*",)),), b"1" * 32), (Expires(5),), b"2" * 32)
    *head, blocks = parts_of(token)
    assert is_live(token_of([*head, blocks]))
    widened = [blocks[0][0].replace(b"p__*", b"****"), blocks[0][1]]
    for forged in [], blocks[:1], blocks[1:], blocks[::-1], [widened, blocks[1]]:
        assert not is_live(token_of([*head, forged]))
    assert not is_live(token_of([*head[:-1], b"", []]))
    assert not any(is_live(token[:cut]) for cut in range(len(token)))


def test_an_unknown_caveat_refuses():
    *head, [[payload, _]] = parts_of(narrow(ROOT, (Expires(5),), b"1" * 32))
    for kind, live in (b"Expires", True), (b"Weather", False):
        signed = Signer(b"r" * 32, "stable").sign_bytes(Purpose.NARROWING, payload.replace(b"Expires", kind))
        assert is_live(token_of([*head, [[signed.payload, signed.signature]]])) is live


def test_the_chain_has_a_bounded_depth():
    token = ROOT
    for number in range(MAX_DEPTH):
        token = narrow(token, (), bytes([number]) * 32)
    with pytest.raises(Refusal, match="at most 8 times"):
        narrow(token, (), b"z" * 32)
