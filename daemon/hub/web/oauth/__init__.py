"""OAuth for MCP clients: the hub is its own authorization server, and a grant is an ordinary agent token.

A client's id, its secret, codes, refresh tokens and access tokens are all sealed or derived with the hub's keys. So
nobody who has not signed in can make the hub store a row, or fetch a URL.
"""

from quart import Blueprint

from . import consent, endpoints

blueprint = Blueprint("oauth", __name__)
blueprint.register_blueprint(consent.blueprint)
blueprint.register_blueprint(endpoints.blueprint)
