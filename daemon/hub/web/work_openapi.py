"""`/v1/openapi.json`, made from the table of routes and the types that the routes read and write."""

import inspect
import re
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec
from quart import Blueprint, Response

from gatepost.protocol import VERSION
from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code
from gatepost.protocol.requests.decisions import ListApprovals, Proposal
from gatepost.protocol.requests.history import CallView
from gatepost.protocol.work import Nothing

from ..work.api import ROUTES, Route
from ..work.tool_calls import Download
from . import json_response
from .approvals import Decision

blueprint = Blueprint("openapi", __name__)


class Refusal(msgspec.Struct):
    """If the refusal was recorded as a call, it has all of that call's fields too."""

    code: Code
    message: str
    remedy: str = ""


class _Operation(NamedTuple):
    method: str
    path: str
    name: str
    summary: str
    request: Any
    answer: Any
    holder: str = "agent"
    may_be_empty: bool = False


_APPROVAL = "/v1/approvals/{call}"
_OTHERS = (
    _Operation(
        "GET", "/v1/approvals", "list_approvals", "List waiting calls.", ListApprovals, list[Proposal], "approver"
    ),
    _Operation("GET", _APPROVAL, "show_approval", "Read a waiting call's whole intent.", Nothing, Proposal, "approver"),
    _Operation("POST", _APPROVAL, "decide", "Approve or deny a waiting call.", Decision, CallView, "approver"),
)


@blueprint.get("/v1/openapi.json")
async def serve_description() -> Response:
    return json_response(describe())


@cache
def describe() -> Json:
    operations = [*map(_operation, ROUTES), *_OTHERS]
    kinds = [Refusal, *(kind for one in operations for kind in (one.request, one.answer) if kind is not Download)]
    found, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation, schemas, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Gatepost Work API", "version": VERSION},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                "agent": {"type": "http", "scheme": "bearer", "description": "From `gatepost token create`."},
                "approver": {"type": "http", "scheme": "bearer", "description": "From `gatepost approver create`."},
            },
        },
    }


def _operation(route: Route) -> _Operation:
    handler, answer = route.handler, get_type_hints(route.handler)["return"]
    optional = isinstance(answer, UnionType) and NoneType in get_args(answer)
    answer, summary = get_args(answer)[0] if optional else answer, inspect.getdoc(handler) or ""
    return _Operation(route.method, route.path, handler.__name__, summary, route.request, answer, "agent", optional)


def _describe(operation: _Operation, schemas: dict[Any, Json], components: dict[str, Json]) -> Json:
    def as_json(kind: Any) -> Json:
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    answer = {"content": {"*/*": {}}} if operation.answer is Download else as_json(operation.answer)
    responses = {
        "200": {"description": "Done.", **answer},
        "4XX": {"description": "Refused.", **as_json(Refusal)},
        "503": {"description": "The hub cannot use its database.", **as_json(Refusal)},
    }
    if operation.may_be_empty:
        responses["204"] = {"description": "There was none."}
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    described = {
        "operationId": operation.name,
        "summary": operation.summary,
        "security": [{operation.holder: []}],
        "parameters": parameters,
        "responses": responses,
    }
    request = components[schemas[operation.request]["$ref"].rpartition("/")[2]]
    if operation.method == "GET":
        parameters += ({"name": name, "in": "query", "schema": field} for name, field in request["properties"].items())
        return described
    return described | {"requestBody": {"required": bool(request["required"]), **as_json(operation.request)}}
