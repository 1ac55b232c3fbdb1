"""The console's styles, script and icons. They are read once, so a request's path never reaches the disk."""

from pathlib import Path

from quart import Blueprint, Response

from gatepost.protocol.digests import digest_bytes
from gatepost.protocol.errors import Code, Refusal

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.name: (path.read_bytes(), _TYPES[path.suffix])
    for path in sorted(Path(__file__).with_name("static").iterdir())
    if path.suffix in _TYPES
}
_VERSION = digest_bytes(b"".join(content for content, _ in _FILES.values()))[:12]

blueprint = Blueprint("assets", __name__)


@blueprint.get("/static/<name>")
async def show(name: str) -> Response:
    if name not in _FILES:
        raise Refusal(Code.NOT_FOUND, "The console has no such file.")
    content, kind = _FILES[name]
    return Response(content, mimetype=kind, headers={"Cache-Control": "public, max-age=43200"})


def asset_url(name: str) -> str:
    return f"/static/{name}?v={_VERSION}"
