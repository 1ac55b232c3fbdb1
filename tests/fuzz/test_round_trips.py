"""Every message type that we define comes back from its strict codec as it went in."""

import importlib
import pkgutil
from datetime import UTC
from typing import Annotated

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import inspect

import gatepost.capabilities
import gatepost.protocol
from gatepost.protocol.codec import Codec, Message, to_json
from gatepost.protocol.frames import Frame

MESSAGES = {
    f"{kind.__module__.removeprefix('gatepost.')}.{name}": kind
    for package in (gatepost.protocol, gatepost.capabilities)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    for name, kind in vars(importlib.import_module(module.name)).items()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.name
}
JSON = st.sampled_from([None, 2**70, 0.1, "\0好", {"a": [1, {}]}])
TEXTS = ["ab" * 8, "ab" * 32, "name", '好 \n"\\', "http://127.0.0.1/", "owner/repo", ""]


def values_of(kind, depth=0):
    """A strategy for a type, as msgspec describes it."""

    def inner(child):
        return values_of(child, depth + 1)

    most = 0 if depth > 5 else 2
    match kind:
        case inspect.StructType():
            return st.builds(kind.cls, **{field.name: inner(field.type) for field in kind.fields})
        case inspect.UnionType():
            return st.one_of(*map(inner, kind.types))
        case inspect.Metadata():
            return inner(kind.type)
        case inspect.VarTupleType() | inspect.ListType():
            least = kind.min_length or 0
            items = st.lists(inner(kind.item_type), min_size=least, max_size=2) if most or least else st.just([])
            return items if isinstance(kind, inspect.ListType) else items.map(tuple)
        case inspect.TupleType():
            return st.tuples(*map(inner, kind.item_types))
        case inspect.DictType():
            return st.dictionaries(inner(kind.key_type), inner(kind.value_type), max_size=most)
        case inspect.StrType():
            meta = msgspec.Meta(pattern=kind.pattern, min_length=kind.min_length, max_length=kind.max_length)
            return st.sampled_from([text for text in TEXTS if fits(text, meta)])
        case inspect.BytesType():
            return st.binary(min_size=kind.min_length or 0, max_size=kind.max_length or 40)
        case inspect.IntType():
            low = kind.ge if kind.ge is not None else -(2**63) if kind.gt is None else kind.gt + 1
            return st.integers(low, kind.le if kind.le is not None else (kind.lt or 2**63) - 1)
        case inspect.FloatType():
            return st.floats(kind.ge or 1e-9, kind.le or 1e300)
        case inspect.EnumType():
            return st.sampled_from(kind.cls)
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
    return {
        inspect.AnyType: JSON,
        inspect.RawType: JSON.map(to_json).map(msgspec.Raw),
        inspect.BoolType: st.booleans(),
        inspect.NoneType: st.none(),
        inspect.DateTimeType: st.datetimes(timezones=st.just(UTC)),
    }[type(kind)]


def fits(text, meta):
    try:
        return msgspec.convert(text, Annotated[str, meta]) == text
    except msgspec.ValidationError:
        return False


@pytest.mark.parametrize("name", MESSAGES)
@settings(derandomize=True, database=None, deadline=None, max_examples=8, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_message_comes_back_whole(name, data):
    kind = MESSAGES[name]
    message = data.draw(values_of(inspect.type_info(kind)))
    codec = Codec(kind, binary=issubclass(kind, Frame))
    assert codec.decode(codec.encode(message)) == message
