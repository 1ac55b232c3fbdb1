"""What a client itself calls: discovery, registration, the token endpoint and revocation."""

import time
from urllib.parse import parse_qsl, unquote_plus

import trio
from quart import Blueprint, Response, request

from gatepost.daemon.outbound import proxy_for
from gatepost.protocol.codec import Json
from gatepost.protocol.errors import Code, Refusal

from .. import json_response, this_hub
from ..rates import limit_rate
from . import clients, grants
from .protocol import OAuthRefusal, describe, read_parameters, read_resource

_LARGEST_BODY = 16 * 1024
_BODY_SECONDS = 10
_GRANT_TYPES = ("authorization_code", "refresh_token")

blueprint = Blueprint("endpoints", __name__)


@blueprint.before_request
async def limit() -> None:
    limit_rate()


@blueprint.after_request
async def forbid_caching(response: Response) -> Response:
    response.headers["Cache-Control"] = "no-store"
    return response


@blueprint.errorhandler(Refusal)
async def refused(refusal: Refusal) -> Response:
    """A passing fault must not read as `invalid_grant`, at which a client throws its tokens away."""
    status, headers = refusal.code.status, {}
    error = refusal.error if isinstance(refusal, OAuthRefusal) else "invalid_request"
    if error == "invalid_client":
        status, headers = 401, {"WWW-Authenticate": 'Basic realm="gatepost"'}
    elif status == 429 or status >= 500:
        error, headers = "temporarily_unavailable", {"Retry-After": "1"}
    response = json_response({"error": error, "error_description": describe(refusal)}, status)
    response.headers.update(headers)
    return response


@blueprint.get("/.well-known/oauth-protected-resource")
@blueprint.get("/.well-known/oauth-protected-resource/<path:path>")
async def resource_metadata(path: str = "mcp") -> Response:
    """It is the same whether or not anyone has a plugin of that name."""
    url = this_hub().url
    try:
        resource = read_resource(url, f"{url}/{path}")
    except OAuthRefusal as refusal:
        raise Refusal(Code.NOT_FOUND, refusal.message) from None
    return json_response(
        {
            "resource": resource,
            "resource_name": "Gatepost",
            "authorization_servers": [url],
            "bearer_methods_supported": ["header"],
        }
    )


@blueprint.get("/.well-known/oauth-authorization-server")
async def server_metadata() -> Response:
    url = this_hub().url
    return json_response(
        {
            "issuer": url,
            "authorization_endpoint": f"{url}/oauth/authorize",
            "token_endpoint": f"{url}/oauth/token",
            "registration_endpoint": f"{url}/oauth/register",
            "revocation_endpoint": f"{url}/oauth/revoke",
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": _GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "authorization_response_iss_parameter_supported": True,
            # Documents are fetched with no proxy, so a hub that needs one has its clients register instead.
            "client_id_metadata_document_supported": proxy_for("https://client.invalid") is None,
        }
    )


@blueprint.post("/oauth/register")
async def register() -> Response:
    keys, metadata = this_hub().keys, clients.read_metadata(await _body())
    method = metadata.token_endpoint_auth_method or "client_secret_basic"
    if method not in clients.AUTH_METHODS:
        supported = ", ".join(clients.AUTH_METHODS)
        raise OAuthRefusal("invalid_client_metadata", f"The token_endpoint_auth_method must be one of {supported}.")
    client = clients.client_of(metadata, confidential=method != "none")
    client_id = clients.register(keys, client)
    answer: Json = {
        "client_id": client_id,
        "client_id_issued_at": int(time.time()),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": _GRANT_TYPES,
        "response_types": ["code"],
    }
    if client.confidential:
        answer |= {"client_secret": clients.secret_of(keys, client_id), "client_secret_expires_at": 0}
    return json_response(answer, 201)


@blueprint.post("/oauth/token")
async def token() -> Response:
    hub, (client, form) = this_hub(), await _client_form()
    with trio.CancelScope(shield=True):  # Quart cancels a handler whose client hangs up.
        match _required(form, "grant_type"):
            case "authorization_code":
                code, verifier = _required(form, "code"), _required(form, "code_verifier")
                issued = await grants.redeem(
                    hub, client, code, verifier, form.get("redirect_uri"), form.get("resource")
                )
            case "refresh_token":
                issued = await grants.refresh(hub, client, _required(form, "refresh_token"), form.get("resource"))
            case _:
                raise OAuthRefusal("unsupported_grant_type", f"The grant_type must be {' or '.join(_GRANT_TYPES)}.")
    return json_response(issued)


@blueprint.post("/oauth/revoke")
async def revoke() -> Response:
    client, form = await _client_form()
    with trio.CancelScope(shield=True):
        await grants.revoke(this_hub(), client, _required(form, "token"))
    return json_response({})


async def _client_form() -> tuple[str, dict[str, str]]:
    """The id of the client that has proved itself, and what it posted."""
    if request.mimetype != "application/x-www-form-urlencoded":
        raise OAuthRefusal("invalid_request", "The body must be application/x-www-form-urlencoded.")
    form = read_parameters(parse_qsl((await _body()).decode("latin-1")))
    client, secret = form.get("client_id", ""), form.get("client_secret", "")
    if (basic := request.authorization) and basic.type == "basic":
        client, secret = unquote_plus(basic.username or ""), unquote_plus(basic.password or "")
    clients.authenticate_client(this_hub().keys, client, secret)
    return client, form


async def _body() -> bytes:
    body = bytearray()
    with trio.move_on_after(_BODY_SECONDS):
        async for part in request.body:
            body += part
            if len(body) > _LARGEST_BODY:
                raise Refusal(Code.TOO_LARGE, f"The request's body is larger than {_LARGEST_BODY} bytes.")
        return bytes(body)
    raise OAuthRefusal("invalid_request", f"The request's body did not arrive within {_BODY_SECONDS} s.")


def _required(form: dict[str, str], name: str) -> str:
    if name not in form:
        raise OAuthRefusal("invalid_request", f"The parameter {name} is missing.")
    return form[name]
