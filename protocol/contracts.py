"""A tool's contract: what its owner accepted, in a form where only a change of meaning changes the digest."""

import difflib
from typing import Any

import msgspec

from .codec import Json, Message, canonical, convert, parse_json, to_json
from .errors import Code, Refusal
from .provider import META_KEY, Label, ToolExtras
from .schemas import compile_schema

NO_SCHEMA = msgspec.Raw(b"null")


class Hints(msgspec.Struct, frozen=True, rename="camel"):
    """MCP's tool annotations, with its defaults filled in."""

    read_only_hint: bool = False
    destructive_hint: bool = True
    idempotent_hint: bool = False
    open_world_hint: bool = True


class Contract(Message, frozen=True):
    name: Label
    title: str | None
    description: str | None
    input_schema: msgspec.Raw
    output_schema: msgspec.Raw
    hints: Hints
    extras: ToolExtras

    @property
    def checks_output(self) -> bool:
        return self.output_schema != NO_SCHEMA

    def definition(self, name: str) -> Json:
        """The tool as `tools/list` gives it."""
        tool: Json = {
            "name": name,
            "title": self.title,
            "description": self.description,
            "inputSchema": parse_json(bytes(self.input_schema)),
            "outputSchema": parse_json(bytes(self.output_schema)),
            "annotations": msgspec.to_builtins(self.hints),
        }
        return {key: value for key, value in tool.items() if value is not None}


class _Offer(msgspec.Struct, rename="camel"):
    name: Label
    input_schema: Json
    title: str | None = None
    description: str | None = None
    output_schema: Json | None = None
    annotations: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


def read_contract(definition: Any) -> Contract:
    """Normalises one entry of a provider's `tools/list`, or refuses it as `contract_invalid`."""
    offer = convert(definition, _Offer, Code.CONTRACT_INVALID)
    if offer.input_schema.get("type") != "object":
        raise Refusal(Code.CONTRACT_INVALID, 'Its input schema must have "type": "object".')
    annotations = {key: value for key, value in (offer.annotations or {}).items() if value is not None}
    contract = Contract(
        name=offer.name,
        title=offer.title or convert(annotations.get("title"), str | None, Code.CONTRACT_INVALID),  # type: ignore[arg-type]
        description=offer.description,
        input_schema=msgspec.Raw(canonical(offer.input_schema)),
        output_schema=msgspec.Raw(canonical(offer.output_schema)),
        hints=convert(annotations, Hints, Code.CONTRACT_INVALID),
        extras=convert((offer.meta or {}).get(META_KEY, {}), ToolExtras, Code.CONTRACT_INVALID),
    )
    compile_schema(bytes(contract.input_schema))
    if contract.checks_output:
        compile_schema(bytes(contract.output_schema))
    return contract


def contract_diff(accepted: Contract | None, offered: Contract | None) -> list[str]:
    """The change as the lines of a unified diff, with no file header."""
    before, after = (msgspec.json.format(to_json(c)).decode().split("\n") if c else [] for c in (accepted, offered))
    return list(difflib.unified_diff(before, after, lineterm=""))[2:]
