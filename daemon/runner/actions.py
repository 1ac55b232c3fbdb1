"""Device actions on the device. They need no owner's commands: the owner has already asked, at the hub."""

from types import NoneType

import trio

from gatepost.capabilities.keys import Purpose
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.orders import Order
from gatepost.protocol.requests.actions import (
    ActionDone,
    ActionView,
    ClaimAction,
    CompleteAction,
    ListActions,
    PresentClaim,
    PresentCompletion,
    action_digest,
)
from gatepost.protocol.requests.plugins import KeepDraft, PluginView

from .plugins import PluginContext
from .plugins.operations import keep_draft
from .plugins.provider import Provider
from .runner import ADMIN, Runner


@ADMIN
async def list_actions(runner: Runner, request: ListActions) -> list[ActionView]:
    return await runner.lease.online().wire.ask(request, list[ActionView])


@ADMIN
async def claim_action(runner: Runner, request: ClaimAction) -> ActionView:
    link = runner.lease.online()
    ticket = link.gesture(Order.of(request))
    return await link.wire.ask(PresentClaim(ticket, request), ActionView)


@ADMIN
async def complete_action(runner: Runner, request: CompleteAction) -> PluginView:
    """The plugin is durable and running before the hub hears of it. If the hub refuses, it is removed again."""
    plugins = runner.plugins
    plugins.unlisted.add(request.draft)
    try:
        view = await keep_draft(PluginContext(plugins), KeepDraft(request.draft))
        provider = plugins.require(view.name)
        try:
            await _present(runner, request.id, provider)
        except Refusal as refusal:
            if refusal.code in (Code.TRANSPORT, Code.DATABASE_UNAVAILABLE):  # The hub may have completed it.
                remedy = f"The plugin {view.name} is kept, and the hub will list it once the link works."
                raise Refusal(refusal.code, refusal.message, remedy) from None
            if provider.record.id == request.draft:  # An upgraded bundle was there before, and stays.
                with trio.CancelScope(shield=True):
                    await plugins.remove(view.name)
            raise
    finally:
        plugins.unlisted.discard(request.draft)
        plugins.changed.fire()
    return await plugins.publish(provider)


async def _present(runner: Runner, action: str, provider: Provider) -> None:
    """The digest is made from what was really set up, so the hub accepts only what was asked for."""
    if provider.failure:
        raise provider.failure
    link, connection = runner.lease.online(), provider.connection
    digest = action_digest(action, connection.kind or "", connection.name, link.fence.device, link.fence.generation)
    done = link.signer.sign(Purpose.ACTION_DONE, ActionDone(action, digest, link.fence.link, connection))
    await link.wire.ask(PresentCompletion(done), NoneType)
