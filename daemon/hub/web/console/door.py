"""What a browser must show to get a page.

A sign-in has two halves. Its **cookie** is hidden from scripts. Its **page key** is derived from the cookie under the
hub's keys, and is kept in the browser's local storage and in every form.

|                 | at a loopback address | at a public name |
|-----------------|-----------------------|------------------|
| to see a page   | cookie and page key   | cookie           |
| to send a form  | cookie and page key   | both, too        |

Cookies ignore ports, so any server on loopback that the browser visits is sent ours, and could replay it. Local storage
does not ignore them. So on loopback a navigation gets an empty shell, whose script asks again with the key in a header.
A public name does without that, since Safari clears local storage after a week with no visit.
"""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import trio
from quart import Response, g, request

from gatepost.capabilities.trust import is_loopback
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.console import SIGN_IN_SECONDS

from ...caller import Caller
from ...mcp.origin import check_origin
from ...sign_ins import SignIn, find_sign_in
from .. import json_response, this_hub
from .pages import page

T = TypeVar("T")
View = Callable[..., Awaitable[Response]]

KEY_HEADER = "Gatepost-Page-Key"
LARGEST_FORM = 256 * 1024

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class Visit:
    sign_in: SignIn
    caller: Caller
    key: str


def public(view: View, forms_leave: bool = False) -> View:
    """Checks Host and Origin, shows a `Refusal` as a page, and adds the headers that every page has."""

    @wraps(view)
    async def guarded(**values: Any) -> Response:
        try:
            _check_site()
            form = await _read_form()
            if any("\0" in text for text in (request.path, *request.args.values(), *form.values())):
                raise Refusal(Code.INVALID_REQUEST, "The request holds a NUL character.", "Leave it out.")
            response = await view(**values)
        except Refusal as refusal:
            response = _refused(refusal)
        response.headers.update(_HEADERS)
        response.headers["Content-Security-Policy"] = _POLICY if forms_leave else f"{_POLICY}; form-action 'self'"
        return response

    return guarded


def signed_in(approvers: bool = False, forms_leave: bool = False) -> Callable[[View], View]:
    """Guards `async def view(visit: Visit, **path_values)`.

    `approvers` lets an approver's sign-in in too. `forms_leave` lets a form's answer redirect to another site.
    """

    def decorate(view: View) -> View:
        @wraps(view)
        async def guarded(**values: Any) -> Response:
            posted = request.method == "POST"
            shown = (await _read_form()).get("page_key", request.headers.get(KEY_HEADER))
            if shown is None and not posted and _on_loopback():
                return page("shell.html")
            visit = await current_visit()
            if (posted or _on_loopback()) and not hmac.compare_digest((shown or "").encode(), visit.key.encode()):
                raise _signed_out()
            g.visit = visit
            if visit.sign_in.approver and not approvers:
                raise Refusal(Code.NOT_PERMITTED, "An approver's sign-in covers approvals alone.", "Ask the owner.")
            with trio.CancelScope(shield=posted):  # Quart cancels a handler whose client hangs up.
                response = await view(visit, **values)
            return response  # noqa: RET504 - for mypy, a cancel scope may swallow a return

        return public(guarded, forms_leave)

    return decorate


async def current_visit() -> Visit:
    hub, secret = this_hub(), request.cookies.get(_cookie_name())
    if not secret or not (sign_in := await find_sign_in(hub, secret)):
        raise _signed_out()
    return Visit(sign_in, sign_in.caller(hub), page_key(secret))


def page_key(secret: str) -> str:
    return hmac.digest(this_hub().keys.derive("page key"), secret.encode(), "sha256").hex()


def set_cookie(response: Response, secret: str) -> None:
    """An empty secret clears it. It is Lax, as a consent page and a notice's link are reached from other sites."""
    age = SIGN_IN_SECONDS if secret else 0
    response.set_cookie(_cookie_name(), secret, age, secure=_secure(), httponly=True, samesite="Lax")


def checked(kind: type[T], /, **fields: object) -> T:
    """A request made from a form's or a query's text, under the same limits as at every other door."""
    try:
        return msgspec.convert({name: value for name, value in fields.items() if value}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_REQUEST, f"{error}.", "Correct it, and try again.") from None


def wants_json() -> bool:
    """The console's script sends forms itself, so that a refusal is shown beside what was typed."""
    return request.headers.get("Accept") == "application/json"


def _check_site() -> None:
    hub, origin = this_hub(), request.headers.get("Origin")
    fronted = hub.settings.behind_proxy or bool(hub.settings.tls_cert)
    host = request.headers.get("Host", "")
    check_origin(hub.url, fronted, host.encode(), None if origin is None else origin.encode())
    if origin not in (None, hub.url) and not _on_loopback():  # A cookie that is enough alone must not land on loopback.
        raise Refusal(Code.NOT_PERMITTED, "The console has another address.", f"Open {hub.url}.")


async def _read_form() -> dict[str, str]:
    """It is read before the sign-in is looked up, which a slow body could otherwise outlast."""
    if request.method != "POST":
        return {}
    if not 0 <= int(request.headers.get("Content-Length", -1)) <= LARGEST_FORM:
        raise Refusal(Code.TOO_LARGE, f"A form must state its length, which is at most {LARGEST_FORM:,} bytes.")
    form: dict[str, str] = await request.form
    return form


def _refused(refusal: Refusal) -> Response:
    if wants_json():
        return json_response(refusal.problem, refusal.code.status)
    template = "signed_out.html" if refusal.code is Code.UNAUTHORIZED else "refusal.html"
    return page(template, refusal.code.status, problem=refusal.problem)


def _signed_out() -> Refusal:
    return Refusal(Code.UNAUTHORIZED, "This browser is not signed in.", "Run `gatepost console`, and open its link.")


def _on_loopback() -> bool:
    return is_loopback(urlsplit(this_hub().url).hostname or "")


def _secure() -> bool:
    return this_hub().url.startswith("https:")


def _cookie_name() -> str:
    """Two hubs on one host must not overwrite each other's."""
    return f"{'__Host-' * _secure()}gatepost-{this_hub().keys.service}"
