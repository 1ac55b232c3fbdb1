"""The public endpoints that take GitHub's webhooks."""

from quart import Blueprint, Response, current_app, request

from gatepost.protocol.events import WEBHOOK_PATH

from ..inbound.delivery import Ingress, Posted, Undelivered
from . import json_response

blueprint = Blueprint("webhooks", __name__, url_prefix=WEBHOOK_PATH)
blueprint.record_once(lambda setup: setup.app.extensions.update(ingress=Ingress(setup.app.extensions["hub"])))


@blueprint.post("/<endpoint>")
async def deliver(endpoint: str) -> Response:
    ingress: Ingress = current_app.extensions["ingress"]
    posted = Posted(
        signature=request.headers.get("X-Hub-Signature-256", ""),
        event=request.headers.get("X-GitHub-Event", ""),
        delivery=request.headers.get("X-GitHub-Delivery", ""),
        media_type=request.mimetype,
        length=request.content_length or 0,
        body=request.body,
    )
    try:
        return json_response(await ingress.take(endpoint, posted))
    except Undelivered as refusal:
        return json_response(refusal.problem, 503)
