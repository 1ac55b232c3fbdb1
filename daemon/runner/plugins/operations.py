"""What an owner can do to a device's plugins. Each change returns once it is in force, here and at the hub."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import trio
from msgspec.structs import replace

from gatepost.daemon.operations import Operations
from gatepost.protocol.catalogue import exposed_name
from gatepost.protocol.codec import to_json
from gatepost.protocol.digests import digest_of
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests import plugins as requests
from gatepost.protocol.requests.plugins import DraftView, PluginView, ToolView

from .configuration import configure
from .drafts import Draft, name_taken
from .offers import Offers, accept
from .provider import Provider
from .records import Pin
from .registry import Plugins
from .views import tool_view

_DRAFT_SECONDS = 3600


@dataclass(frozen=True)
class PluginContext:
    plugins: Plugins
    progress: Callable[[str], None] | None = None
    """Takes each `Transfer` of a bundle, as JSON."""

    def transferred(self, done: int, total: int | None) -> None:
        if self.progress:
            self.progress(to_json(requests.Transfer(done, total)).decode())


PLUGIN_OPERATIONS: Operations[PluginContext] = Operations()


@PLUGIN_OPERATIONS
async def add_plugin(context: PluginContext, request: requests.AddPlugin) -> PluginView:
    view = await draft_plugin(context, requests.DraftPlugin(request.name, request.source, request.shell))
    try:
        await try_draft(context, requests.TryDraft(view.draft, request.options))
        return await keep_draft(context, requests.KeepDraft(view.draft))
    finally:
        await drop_draft(context, requests.DropDraft(view.draft))


@PLUGIN_OPERATIONS
async def draft_plugin(context: PluginContext, request: requests.DraftPlugin) -> DraftView:
    plugins = context.plugins
    existing = plugins.named(request.name)
    draft = Draft(request.name, request.source, request.shell, existing.record if existing else None)
    plugins.drafts[draft.id] = draft
    try:
        view = await draft.fetch(plugins.launcher, context.transferred)
    except BaseException:
        await plugins.forget(draft)
        raise
    plugins.supervisor.start(f"draft of {draft.name}", partial(_lapse, plugins, draft))
    return view


@PLUGIN_OPERATIONS
async def show_draft(context: PluginContext, request: requests.ShowDraft) -> PluginView:
    return await _draft(context.plugins, request.draft).show(context.plugins.launcher, request.options)


@PLUGIN_OPERATIONS
async def try_draft(context: PluginContext, request: requests.TryDraft) -> PluginView:
    draft = _draft(context.plugins, request.draft)
    try:
        with trio.CancelScope() as draft.trial:
            view = await draft.try_out(context.plugins.launcher, request.options)
        if draft.trial.cancel_called:
            raise Refusal(Code.WITHDRAWN, "The plugin was dropped during its trial.", "Add it again.")
        return view
    except BaseException:
        await context.plugins.forget(draft)
        raise
    finally:
        draft.trial = None


@PLUGIN_OPERATIONS
async def keep_draft(context: PluginContext, request: requests.KeepDraft) -> PluginView:
    plugins = context.plugins
    draft = _draft(plugins, request.draft)
    try:
        if draft.tried is None:
            raise Refusal(Code.CONFLICT, "The draft has not been tried, so there are no tools to pin.")
        record, secrets = draft.tried
        async with plugins.editing:
            current, before = plugins.named(draft.name), draft.existing
            if current and not before:
                raise name_taken(draft.name)
            if before and not (current and replace(current.record, era=before.era) == before):
                raise Refusal(Code.CONFLICT, f"{draft.name} was changed meanwhile.", "Add the bundle again.")
            same = before and secrets == await plugins.launcher.secrets_of(before)
            provider = await plugins.put(record, None if same else secrets)
            provider.retry()
    finally:
        await plugins.forget(draft)
    return await plugins.publish(provider)


@PLUGIN_OPERATIONS
async def drop_draft(context: PluginContext, request: requests.DropDraft) -> None:
    draft = context.plugins.drafts.get(request.draft)
    if draft and draft.trial:  # The owner gave up on a server that hangs.
        draft.trial.cancel()
        await draft.closed.wait()
    elif draft:
        await context.plugins.forget(draft)


@PLUGIN_OPERATIONS
async def set_plugin(context: PluginContext, request: requests.SetPlugin) -> PluginView:
    plugins, options = context.plugins, request.options
    async with plugins.editing:
        provider = plugins.require(request.name)
        old = provider.record
        if resealed := bool(options.secrets or {*old.secrets} & {*options.unset, *options.env}):
            # Where all are replaced the old ones are not needed, which is the way back from a lost vault key.
            staying = {*old.secrets} - {*options.secrets, *options.unset, *options.env}
            held = await plugins.launcher.secrets_of(old) if staying else {}
        else:
            held = dict.fromkeys(old.secrets, "")
        record, secrets = configure(old, held, options, request.shell)
        if record.grants != old.grants:
            plugins.sandbox.check(record.grants)
        if record.cwd and record.cwd != old.cwd and not await trio.Path(record.cwd).is_dir():
            raise Refusal(Code.SETTING_INVALID, f"{record.cwd} is not a folder.")
        await plugins.put(record, secrets if resealed else None)
        if options == requests.Options():
            provider.restart()
        else:
            provider.retry()
    return await plugins.publish(provider)


@PLUGIN_OPERATIONS
async def list_plugins(context: PluginContext, request: requests.ListPlugins) -> list[PluginView]:
    return [context.plugins.view(provider) for provider in context.plugins.all()]


@PLUGIN_OPERATIONS
async def show_plugin(context: PluginContext, request: requests.ShowPlugin) -> PluginView:
    provider = context.plugins.require(request.name)
    await provider.refreshed()
    return context.plugins.view(provider)


@PLUGIN_OPERATIONS
async def accept_plugin(context: PluginContext, request: requests.AcceptPlugin) -> PluginView:
    plugins = context.plugins
    async with plugins.editing:
        provider = plugins.require(request.name)
        offers = _offers(provider)
        if digest_of(offers) != request.offer:
            remedy = f"Run `gatepost plugin accept {request.name}` again, to see them as they are now."
            raise Refusal(Code.CONFLICT, "The plugin's tools changed again after they were shown.", remedy)
        await plugins.put(replace(provider.record, pins=accept(provider.record.pins, offers)))
    return await plugins.publish(provider)


@PLUGIN_OPERATIONS
async def mark_read(context: PluginContext, request: requests.MarkRead) -> ToolView:
    plugins = context.plugins
    async with plugins.editing:
        provider = plugins.require(request.tool.partition("__")[0])
        record = provider.record
        tool = next((t for t in provider.connection.tools if exposed_name(t.name, record.name) == request.tool), None)
        if tool is None:
            raise Refusal(Code.UNKNOWN_TOOL, f"No tool is named {request.tool!r}.", "See `gatepost tool list`.")
        if tool.withheld:
            raise Refusal(tool.withheld.code, tool.withheld.reason, f"See `gatepost plugin review {record.name}`.")
        if tool.write and _offers(provider)[tool.name].hinted:
            cause = f"{request.tool} says that it writes. Only a tool with no readOnlyHint can be marked a read."
            raise Refusal(Code.NOT_PERMITTED, cause, "Approve its calls, or ask its author to correct the hint.")
        if tool.write:
            pins = tuple(Pin(pin.contract, True) if pin.contract.name == tool.name else pin for pin in record.pins)
            await plugins.put(replace(record, pins=pins))
            tool = replace(tool, marked_read=True)
    await plugins.publish(provider)
    return tool_view(tool)


@PLUGIN_OPERATIONS
async def plugin_logs(context: PluginContext, request: requests.PluginLogs) -> str:
    return context.plugins.require(request.name).logbook.text()


@PLUGIN_OPERATIONS
async def remove_plugin(context: PluginContext, request: requests.RemovePlugin) -> None:
    await context.plugins.remove(request.name)


def _draft(plugins: Plugins, draft_id: str) -> Draft:
    if draft := plugins.drafts.get(draft_id):
        return draft
    raise Refusal(Code.EXPIRED, "The runner has dropped this unfinished plugin.", "Add it again.")


def _offers(provider: Provider) -> Offers:
    if provider.offers is None:
        remedy = "`gatepost plugin list` shows why."
        raise Refusal(Code.PROVIDER_UNAVAILABLE, f"{provider.record.name} has not listed its tools yet.", remedy)
    return provider.offers


async def _lapse(plugins: Plugins, draft: Draft) -> None:
    """Clears up after a command that was killed at its question."""
    with trio.move_on_after(_DRAFT_SECONDS):
        await draft.closed.wait()
        return
    await plugins.forget(draft)
