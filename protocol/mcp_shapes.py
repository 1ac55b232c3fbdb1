"""Fits a tool and its results to the client's revision, whichever revision the provider speaks."""

from .codec import Json, to_json
from .errors import Code
from .mcp import BATCHING, IMPLEMENTATION, META_SERVER, MODERN, RpcCode, RpcError
from .provider import META_KEY
from .results import needs_input

_CAPABILITIES = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_NO_ROUNDS = (
    f"The tool stopped to ask for more input, which needs a client of MCP {MODERN}. "
    "Do not repeat the call. Tell the user."
)


def modern_result(result: Json) -> Json:
    """A copy, since callers who joined one write share its result."""
    return {"resultType": "complete", **result, "_meta": {**result.get("_meta", {}), META_SERVER: IMPLEMENTATION}}


def check_answerable(result: Json, capabilities: Json) -> None:
    """Refuses to put a question to a client that has not said that it can answer."""
    requests = result.get("inputRequests")
    methods = [r.get("method") for r in requests.values() if isinstance(r, dict)] if isinstance(requests, dict) else []
    if missing := [name for method, name in _CAPABILITIES.items() if method in methods and name not in capabilities]:
        data = {"requiredCapabilities": {name: {} for name in missing}, META_KEY: result["_meta"][META_KEY]}
        raise RpcError(RpcCode.MISSING_CAPABILITY, f"The tool needs a client with {' and '.join(missing)}.", data)


def legacy_tool(definition: Json) -> Json:
    """Legacy clients drop a whole list for one schema that is not an object's, or has a bare `true` as a property."""
    tool = {**definition, "inputSchema": _without_booleans(definition["inputSchema"])}
    output = tool.pop("outputSchema", {})
    if output.get("type") == "object":
        tool["outputSchema"] = _without_booleans(output)
    return tool


def legacy_result(result: Json, version: str) -> Json:
    if needs_input(result):
        extras = {**result["_meta"][META_KEY], "code": Code.TOOL_ERROR, "retry": Code.TOOL_ERROR.retry}
        return {"content": [_text(_NO_ROUNDS)], "isError": True, "_meta": {META_KEY: extras}}
    result = dict(result)
    result.pop("resultType", None)
    if "structuredContent" in result:
        structured = result["structuredContent"]
        if structured is None:
            del result["structuredContent"]
        elif not isinstance(structured, dict):
            result["structuredContent"] = {"result": structured}
        if not result["content"] and (version == BATCHING or not isinstance(structured, dict)):
            result["content"] = [_text(to_json(structured).decode())]
    if version == BATCHING:  # It has no links, and its clients refuse a block that they do not know.
        result["content"] = [
            _text(to_json(part).decode()) if part["type"] == "resource_link" else part for part in result["content"]
        ]
    return result


def _without_booleans(schema: Json) -> Json:
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return schema
    spelt: Json = {
        key: {} if value is True else {"not": {}} if value is False else value for key, value in properties.items()
    }
    return {**schema, "properties": spelt}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
