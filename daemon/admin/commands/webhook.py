"""`gatepost webhook`."""

import re
from urllib.parse import urlsplit

import click

from gatepost.capabilities.trust import is_loopback
from gatepost.protocol.requests.events import (
    REPO_PATTERN,
    CreateWebhook,
    IssuedWebhook,
    ListWebhooks,
    RemoveWebhook,
    WebhookView,
)

from ..command import group
from ..invocation import Invocation


@group()
def webhook(cli: Invocation) -> None:
    """Manage the endpoints that take GitHub's webhooks."""


@webhook.command()
@click.argument("plugin")
@click.option("--repo", metavar="OWNER/NAME", help="Register the endpoint with this repository.")
@click.option("--device", metavar="NAME", help="Needed if several devices have a plugin of that name.")
def create(cli: Invocation, plugin: str, repo: str | None, device: str | None) -> None:
    """Make an endpoint for a github plugin, or for one of your own that reads webhooks."""
    if repo is not None and not re.match(REPO_PATTERN, repo):
        raise click.UsageError("--repo takes OWNER/NAME, such as octo-org/website.")
    issued = cli.ask_owner(CreateWebhook(plugin, device, repo), IssuedWebhook)
    done = f"Registered a webhook with {repo}." if repo else "Enter these under Settings, Webhooks at GitHub."
    cli.answer(issued, f"{done} This is the only time that the secret is shown.", "")
    cli.fields(("URL", issued.url), ("Secret", issued.secret))
    if is_loopback(urlsplit(issued.url).hostname or ""):
        cli.say("GitHub cannot reach a loopback address. Give the hub a --public-url.", fg="yellow")


@webhook.command("list")
def list_webhooks(cli: Invocation) -> None:
    """List the endpoints."""
    found = cli.ask_owner(ListWebhooks(), list[WebhookView])
    cli.answer(found)
    cli.table(
        ("id", "device", "plugin", "repo", "state", "url"),
        ((w.id, w.device, w.plugin, w.repo, f"ended: {w.ended}" if w.ended else "live", w.url) for w in found),
        "There are no webhooks. Make one with `gatepost webhook create PLUGIN`.",
    )


@webhook.command()
@click.argument("webhook_id", metavar="ID")
def remove(cli: Invocation, webhook_id: str) -> None:
    """End an endpoint."""
    removed = cli.ask_owner(RemoveWebhook(webhook_id), WebhookView)
    hook = f"The hook of {removed.repo}" if removed.repo else "Any hook that points to it"
    cli.answer(removed, f"Removed {removed.url}.", f"{hook} stays at GitHub. Delete it under Settings, Webhooks.")
