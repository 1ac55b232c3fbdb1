"""Renders templates. Every value is made inert and then escaped, so a template cannot forget either."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from quart import Response, g, request, url_for

from gatepost.daemon.admin.inert import inert_lines

from .. import this_hub
from .assets import asset_url

_FOLDER = Path(__file__).parent
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def page(template: str, status: int = 200, **values: object) -> Response:
    """`template` is one of the console's, or a path under `web/`."""
    html = _TEMPLATES.get_template(template).render(visit=g.get("visit"), request=request, **values)
    return Response(html, status, content_type="text/html; charset=utf-8")


def see_other(view: str, **values: Any) -> Response:
    return Response("", 303, {"Location": url(view, **values)})


def url(view: str, **values: Any) -> str:
    return url_for(f"console.{view}", **values)


def _for_channel(text: str) -> str:
    """A command as it must be typed for this hub."""
    channel = this_hub().settings.channel
    return text if channel == "stable" else re.sub(r"\Agatepost ", f"gatepost --channel {channel} ", text)


def _inert(value: object) -> object:
    return value if isinstance(value, Markup) else inert_lines(str(value))


def _prose(text: str) -> Markup:
    """A message or remedy, whose commands are in backticks."""
    return Markup(re.sub(r"`([^`]+)`", lambda m: f"<code>{_for_channel(m[1])}</code>", str(escape(inert_lines(text)))))


def _when(moment: datetime) -> Markup:
    """How long ago, or how long from now. The script adds the exact time in the reader's zone."""
    seconds = (datetime.now(UTC) - moment).total_seconds()
    span = next((f"{round(abs(seconds) / size)} {unit}" for unit, size in _UNITS if abs(seconds) >= size), None)
    text = (f"{span} ago" if span else "just now") if seconds > -1 else f"in {span or 'under a minute'}"
    return Markup('<time datetime="{}">{}</time>').format(moment.isoformat(timespec="milliseconds"), text)


def _milliseconds(amount: float) -> str:
    if amount < 1000:
        return f"{amount:.1f} ms" if amount < 10 else f"{amount:.0f} ms"
    return f"{amount / 1000:.1f} s" if amount < 120_000 else f"{amount / 60_000:.0f} min"


_TEMPLATES = Environment(
    loader=FileSystemLoader([_FOLDER / "templates", _FOLDER.parent]),
    autoescape=True,
    finalize=_inert,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(url=url, static=asset_url, now=lambda: datetime.now(UTC), page_key=lambda: g.visit.key)
_TEMPLATES.filters.update(
    prose=_prose, for_channel=_for_channel, when=_when, milliseconds=_milliseconds, count="{:,}".format
)
