"""The page at which an owner gives a client one device and some of its tools.

Anyone can register any redirect URI, so the browser is sent there only by the owner's own press, even with an error.
"""

import re
import time
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from quart import Blueprint, Response, request
from werkzeug.datastructures import MultiDict

from gatepost.capabilities.trust import is_loopback
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.devices import DeviceView
from gatepost.protocol.requests.names import check_name

from ...authority import Served
from ...caller import Caller
from ...hub import Hub
from ...owner.devices import live_devices
from ..console.door import Visit, signed_in
from ..console.pages import page
from ..rates import limit_rate
from .clients import Client, has_document, registered
from .documents import fetch_client
from .grants import Consent, grant
from .protocol import OAuthRefusal, describe, read_parameters, read_resource

_DAY = 86_400
_LIFETIMES = {"30 days": 30 * _DAY, "1 day": _DAY, "1 year": 365 * _DAY, "Until revoked": None}

blueprint = Blueprint("consent", __name__)


@dataclass(frozen=True)
class _Asking:
    """A client, and a place that it is known to take answers at."""

    hub: Hub
    client_id: str
    client: Client
    redirect_uri: str
    state: str | None

    @property
    def publisher(self) -> str | None:
        """The site that vouches for the client's name."""
        return urlsplit(self.client_id).netloc if has_document(self.client_id) else None

    @property
    def destination(self) -> str:
        parts = urlsplit(self.redirect_uri)
        if parts.scheme not in ("http", "https"):
            return f"the app that opens {parts.scheme}: links"
        return f"a program on this computer ({parts.netloc})" if is_loopback(parts.hostname or "") else parts.netloc

    def answer(self, **fields: str) -> str:
        fields |= {"iss": self.hub.url} | ({"state": self.state} if self.state else {})
        return f"{self.redirect_uri}{'&' if '?' in self.redirect_uri else '?'}{urlencode(fields)}"


@dataclass(frozen=True)
class _Offer:
    device: DeviceView
    tools: list[Served]


@blueprint.before_request
async def limit() -> None:
    limit_rate()


@blueprint.route("/oauth/authorize", methods=["GET", "POST"])
@signed_in(forms_leave=True)
async def authorize(visit: Visit) -> Response:
    hub, query = visit.caller.hub, read_parameters(request.args.items(multi=True))
    asking = await _identify(hub, query)
    try:
        challenge, resource = _challenge(query), read_resource(hub.url, query.get("resource", hub.url))
    except OAuthRefusal as refusal:
        back = asking.answer(error=refusal.error, error_description=describe(refusal))
        return page("oauth/fault.html", 400, asking=asking, cause=refusal.message, back=back)
    plugin = resource.removeprefix(f"{hub.url}/mcp").lstrip("/")
    offers, form, problem = await _offers(visit.caller, plugin), await request.form, None
    if request.method == "POST":
        if form.get("decision") != "allow":
            return _leave(asking.answer(error="access_denied"))
        try:
            device, tools = _chosen(form, offers, plugin)
            name, seconds = check_name(form.get("name", "").strip()), _lifetime(form)
            terms = asking.client_id, asking.redirect_uri, challenge, resource
            code = await grant(hub, Consent(device.id, device.generation, name, tools, seconds, *terms))
            return _leave(asking.answer(code=code))
        except Refusal as refusal:
            problem = refusal.problem
    else:
        form = _defaults(asking.client, offers)
    status = problem.code.status if problem else 200
    shown = {"asking": asking, "offers": offers, "plugin": plugin, "lifetimes": _LIFETIMES}
    return page("oauth/consent.html", status, form=form, problem=problem, **shown)


async def _identify(hub: Hub, query: dict[str, str]) -> _Asking:
    client_id = query.get("client_id", "")
    client = await fetch_client(client_id) if has_document(client_id) else registered(hub.keys, client_id)
    uri = query.get("redirect_uri", "")  # With a default, a document could change it between the page and the press.
    if not client.may_return_to(uri):
        raise OAuthRefusal("invalid_request", "The redirect_uri is missing, or not one that the client registered.")
    return _Asking(hub, client_id, client, uri, query.get("state"))


def _challenge(query: dict[str, str]) -> str:
    if query.get("response_type") != "code":
        raise OAuthRefusal("unsupported_response_type", "The response_type must be code.")
    challenge = query.get("code_challenge", "")
    if query.get("code_challenge_method") != "S256" or not re.fullmatch(r"[A-Za-z0-9_-]{43}", challenge):
        raise OAuthRefusal("invalid_request", "The request needs a PKCE code_challenge, by the method S256.")
    return challenge


async def _offers(caller: Caller, plugin: str) -> list[_Offer]:
    offers, now = [], time.time()
    for device in await live_devices(caller, None):
        snapshot = await caller.hub.authorities.load(device.id)
        tools = [
            served
            for served in snapshot.served.values()
            if plugin in ("", served.connection.name)
            and served.permission(now) != "deny"
            and not (served.contract.extras.user_only or served.contract.extras.reconciler)
        ]
        if not device.suspended and (not plugin or plugin in snapshot.connections):
            offers.append(_Offer(device, tools))
    return offers


def _defaults(client: Client, offers: list[_Offer]) -> MultiDict[str, str]:
    """With several devices none is chosen, so that no press gives away the wrong one."""
    form = MultiDict({"name": "-".join(re.findall(r"[^\W_]+", client.name.lower()))[:40] or "client"})
    if len(offers) == 1:
        form["device"] = offers[0].device.id
    for offer in offers:
        form.setlist(f"tools-{offer.device.id}", [served.name for served in offer.tools])
    return form


def _chosen(form: MultiDict[str, str], offers: list[_Offer], plugin: str) -> tuple[DeviceView, tuple[str, ...]]:
    offer = next((offer for offer in offers if offer.device.id == form.get("device")), None)
    if offer is None:
        raise Refusal(Code.INVALID_REQUEST, "No device of yours is chosen.", "Choose one.")
    ticked = set(form.getlist(f"tools-{offer.device.id}"))
    if "*" in ticked:
        return offer.device, (f"{plugin}__*" if plugin else "*",)
    if not (tools := tuple(served.name for served in offer.tools if served.name in ticked)):
        raise Refusal(Code.INVALID_REQUEST, f"No tool on {offer.device.name} is ticked.", "Tick at least one.")
    return offer.device, tools


def _lifetime(form: MultiDict[str, str]) -> int | None:
    if (chosen := form.get("lifetime", "")) not in _LIFETIMES:
        raise Refusal(Code.INVALID_REQUEST, "No lifetime is chosen.", "Choose one.")
    return _LIFETIMES[chosen]


def _leave(url: str) -> Response:
    return Response("", 303, {"Location": url})
