"""The hub's Quart application. Each module here that has a `blueprint` is served, and reaches the hub by `this_hub`."""

import importlib
import pkgutil

from quart import Response, current_app, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException

from gatepost.protocol.codec import to_json
from gatepost.protocol.errors import Code, Problem, Refusal

from ..hub import Hub

_HTTP_CODES = {404: Code.NOT_FOUND, 413: Code.TOO_LARGE, 500: Code.INTERNAL}


def this_hub() -> Hub:
    hub: Hub = current_app.extensions["hub"]
    return hub


def bearer() -> str:
    """The request's bearer token, or nothing."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def json_response(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, content_type="application/json")


def refusal_response(refusal: Refusal, status: int) -> Response:
    response = json_response(refusal.problem, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def make_app(hub: Hub) -> QuartTrio:
    app = QuartTrio(__name__, static_folder=None)
    app.extensions["hub"] = hub
    app.config.update(MAX_CONTENT_LENGTH=hub.settings.max_frame_bytes // 2, RESPONSE_TIMEOUT=None)

    @app.errorhandler(Refusal)
    async def refused(refusal: Refusal) -> Response:
        return refusal_response(refusal, refusal.code.status)

    @app.errorhandler(HTTPException)
    async def failed(error: HTTPException) -> Response:
        code = _HTTP_CODES.get(error.code or 500, Code.INVALID_REQUEST)
        response = json_response(Problem(code, error.description or code.meaning, code.remedy), error.code or 500)
        response.headers.extend(item for item in error.get_headers() if item[0] == "Allow")
        return response

    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        if blueprint := getattr(importlib.import_module(module.name), "blueprint", None):
            app.register_blueprint(blueprint)
    return app
