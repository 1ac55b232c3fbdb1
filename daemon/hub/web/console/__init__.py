"""The owner's console. Each view is a thin door to an owner's operation; `door.py` says who gets in."""

from quart import Blueprint

from . import actions, approvals, assets, calls, devices, events, plugins, sign_ins, tokens

blueprint = Blueprint("console", __name__)
for section in (approvals, calls, devices, plugins, tokens, actions, events, sign_ins, assets):
    blueprint.register_blueprint(section.blueprint)
