"""A typed function, seen as an MCP tool: its description, its arguments and its result."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from gatepost.protocol.codec import MALFORMED, Json
from gatepost.protocol.provider import META_KEY, ReconcileQuery, ToolExtras

from .context import Context
from .errors import NotStarted, ToolError

Function = Callable[..., Any]

_ARGS_SECTION = re.compile(r"^Args:\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^([ \t]+)(\w+): *(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class Content:
    """A result given as MCP content blocks, such as images. A string is a text block."""

    def __init__(self, *blocks: str | Json) -> None:
        self.blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]


class Tool:
    def __init__(self, function: Function, name: str, *, read_only: bool, extras: ToolExtras) -> None:
        self.function = function
        self.name = name
        self.read_only = read_only
        self.extras = extras
        hints = get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters.values()
        if unnamed := [p.name for p in parameters if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]:
            raise TypeError(f"{name}: a tool's arguments come by name, which its parameter {unnamed[0]!r} cannot.")
        self._context_names = [p.name for p in parameters if hints.get(p.name) is Context]
        fields = [
            (p.name, hints.get(p.name, Any), msgspec.NODEFAULT if p.default is p.empty else _default(p.default))
            for p in parameters
            if p.name not in self._context_names
        ]
        self._names = [field[0] for field in fields]
        if extras.reconciler and len(fields) != 1:
            raise TypeError(f"{name}: a reconcile function takes a ReconcileQuery, and a Context if it needs one.")
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self._decoder = msgspec.json.Decoder(ReconcileQuery if extras.reconciler else arguments)
        self._input = _schema(self._decoder.type)  # Now, so that a type with no schema is reported at its tool.
        self._output, self._wrapped = _output_schema(hints.get("return", Any))

    def describe(self) -> Json:
        """The tool's entry in `tools/list`."""
        text = inspect.getdoc(self.function) or ""
        schema = self._input
        if section := _ARGS_SECTION.search(text):
            text = text.replace(section[0], "")
            for _, name, words in _ARGS_ENTRY.findall(section[1]):
                if name in schema["properties"]:
                    schema["properties"][name]["description"] = " ".join(words.split())
        entry: Json = {
            "name": self.name,
            "description": text.strip(),
            "inputSchema": schema,
            "annotations": {"readOnlyHint": self.read_only},
        }
        if self._output:
            entry["outputSchema"] = self._output
        if self.extras != ToolExtras():
            entry["_meta"] = {META_KEY: self.extras}
        return entry

    def bind(self, arguments: msgspec.Raw, context: Context) -> Json:
        """The function's keyword arguments."""
        try:
            given = self._decoder.decode(b"{}" if len(arguments) == 4 and bytes(arguments) == b"null" else arguments)
        except MALFORMED as error:
            raise NotStarted(f"The arguments do not fit {self.name}: {error}.") from None
        values = {name: given if self.extras.reconciler else getattr(given, name) for name in self._names}
        return values | dict.fromkeys(self._context_names, context)

    def present(self, value: Any) -> Json:
        """The function's return value as a tool result, already encoded so that sending it cannot fail."""
        try:
            if self._output:
                data = msgspec.json.encode({"result": value} if self._wrapped else value)
                return {"content": Content(data.decode()).blocks, "structuredContent": msgspec.Raw(data)}
            if value is None:
                value = "Done."
            if not isinstance(value, Content):
                value = Content(value if isinstance(value, str) else msgspec.json.encode(value).decode())
            return {"content": msgspec.Raw(msgspec.json.encode(value.blocks))}
        except (TypeError, ValueError, RecursionError, OverflowError) as error:
            raise ToolError(f"{self.name} did run, but its result cannot be written as JSON: {error}.") from None


def _default(value: Any) -> Any:
    """msgspec takes a mutable default only from a factory."""
    return msgspec.field(default_factory=value.copy) if isinstance(value, list | dict | set) else value


def _output_schema(kind: Any) -> tuple[Json | None, bool]:
    """The schema of a return type, and whether its values are wrapped: structured output must be an object."""
    if kind in (Any, str, Content, type(None)):
        return None, False
    schema = _schema(kind)
    if schema.get("type") == "object":
        return schema, False
    return _schema(msgspec.defstruct("Result", [("result", kind)])), True


def _schema(kind: Any) -> Json:
    """msgspec's schema with its top level written out, as MCP requires."""
    schema = msgspec.json.schema(kind)
    if reference := schema.get("$ref"):
        definitions, name = schema["$defs"], reference.rpartition("/")[2]
        schema = {key: value for key, value in definitions[name].items() if key != "title"}
        if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):  # Kept if the type holds itself.
            del definitions[name]
        if definitions:
            schema["$defs"] = definitions
    return schema
