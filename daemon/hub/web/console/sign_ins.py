"""Signing in with a link, signing out, and the list of sign-ins."""

from quart import Blueprint, Response, request

from gatepost.protocol.requests.console import EndSignIn, ListSignIns

from ... import sign_ins
from .. import json_response, this_hub
from ..rates import limit_rate
from .door import Visit, page_key, public, set_cookie, signed_in
from .pages import page, see_other

blueprint = Blueprint("sign_ins", __name__)

# Each claims to be the later ones too, so the first match is the true one.
_BROWSERS = {
    "Edg": "Edge",
    "Firefox": "Firefox",
    "FxiOS": "Firefox",
    "Chrome": "Chrome",
    "CriOS": "Chrome",
    "Safari": "Safari",
}
_SYSTEMS = {
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Android": "Android",
    "Windows": "Windows",
    "Mac": "macOS",
    "Linux": "Linux",
}


@blueprint.get("/sign-in")
@public
async def welcome() -> Response:
    """Only pressing its button spends the link, so a previewer cannot, even one that runs scripts."""
    return page("sign_in.html")


@blueprint.post("/sign-in")
@public
async def sign_in() -> Response:
    limit_rate()
    secret = await sign_ins.redeem(this_hub(), (await request.form).get("link", ""), _browser())
    response = json_response({"page_key": page_key(secret)})
    set_cookie(response, secret)
    return response


@blueprint.post("/sign-out")
@signed_in(approvers=True)
async def sign_out(visit: Visit) -> Response:
    await sign_ins.end_sign_in(visit.caller, EndSignIn(visit.sign_in.id))
    response = see_other("sign_ins.welcome")
    set_cookie(response, "")
    return response


@blueprint.get("/sign-ins")
@signed_in()
async def index(visit: Visit) -> Response:
    return page("sign_ins.html", sign_ins=await sign_ins.list_sign_ins(visit.caller, ListSignIns()))


@blueprint.post("/sign-ins/<sign_in>/end")
@signed_in()
async def end(visit: Visit, sign_in: str) -> Response:
    await sign_ins.end_sign_in(visit.caller, EndSignIn(sign_in))
    return see_other("sign_ins.index")


def _browser() -> str:
    agent = request.headers.get("User-Agent", "")
    browser, system = (next((names[mark] for mark in names if mark in agent), None) for names in (_BROWSERS, _SYSTEMS))
    return f"{browser or 'A browser'} on {system or 'an unknown system'}"
