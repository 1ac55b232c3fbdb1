"""`gatepost notify`."""

import click

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.notices import (
    Format,
    ListNoticeWebhooks,
    NoticeTrial,
    NoticeWebhookView,
    RemoveNoticeWebhooks,
    SetNoticeWebhook,
    TryNotices,
)

from ..command import group
from ..invocation import Invocation

_NONE = "There is no webhook. Set one with `gatepost notify set URL`."


@group()
def notify(cli: Invocation) -> None:
    """Hear on ntfy or Slack of what needs you."""


@notify.command("set")
@click.argument("url")
@click.option("--format", type=click.Choice(["ntfy", "slack"]), help="[default: slack for hooks.slack.com, else ntfy]")
def set_webhook(cli: Invocation, url: str, format: Format | None) -> None:
    """Post notices to this URL. Give - to keep it out of the shell's history."""
    made = cli.ask_owner(SetNoticeWebhook(cli.secret("URL") if url == "-" else url, format), NoticeWebhookView)
    whose = f"Notices about {made.device}" if made.device else "Notices"
    cli.answer(made, f"{whose} now go to {made.origin}, in {made.format}'s format. Try it with `gatepost notify test`.")


@notify.command()
def show(cli: Invocation) -> None:
    """Show where notices are posted."""
    found = cli.ask_owner(ListNoticeWebhooks(), list[NoticeWebhookView])
    cli.answer(found)
    rows = ((one.origin, one.format, one.device or "(all)", one.failure) for one in found)
    cli.table(("to", "format", "device", "failure"), rows, _NONE)


@notify.command()
def off(cli: Invocation) -> None:
    """Stop posting notices."""
    removed = cli.ask_owner(RemoveNoticeWebhooks(), list[NoticeWebhookView])
    cli.answer(removed, *[f"Notices no longer go to {one.origin}." for one in removed] or ["There was no webhook."])


@notify.command()
def test(cli: Invocation) -> None:
    """Send a test to the webhook, and to the desktop of each connected device."""
    trials = cli.ask_owner(TryNotices(), list[NoticeTrial])
    if not trials:
        raise Refusal(Code.NOT_FOUND, "There is no webhook, and no device is connected.", "See `gatepost notify set`.")
    lines = [f"Not sent to {one.to}: {one.failure}" if one.failure else f"Sent to {one.to}." for one in trials]
    if all(one.failure for one in trials):
        raise Refusal(Code.TRANSPORT, "\n".join(lines), "Remove the cause, or set a webhook that works.")
    cli.answer(trials, *lines)
