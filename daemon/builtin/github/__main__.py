"""The tools and handlers of the GitHub plugin. The tools' docstrings are read by models."""

import sys
from functools import cache
from typing import Annotated, Generic, Literal, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Meta

from gatepost.plugin import (
    Content,
    Context,
    InboundEvent,
    Plugin,
    ReconcileAnswer,
    ReconcileQuery,
    ToolError,
    WebhookDelivery,
    WebhookRegistration,
)
from gatepost.protocol import VERSION

from . import markers
from .api import Api
from .events import event_of
from .hooks import Hooks
from .resources import Comment, Issue, PullRequest, Repo, SearchResults

T = TypeVar("T")
Number = Annotated[int, Meta(ge=1)]
State = Literal["open", "closed", "all"]
Limit = Annotated[int, Meta(ge=1, le=100)]
Cursor = Annotated[
    str, Meta(max_length=4000, description="The `next_cursor` of the page before. Repeat its arguments.")
]
Offset = Annotated[int, Meta(ge=0, description="The character to start at.")]
Body = Annotated[str, Meta(max_length=65_400, description="Markdown.")]  # GitHub's limit, less room for the marker.

_LONGEST_TEXT = 200_000
plugin = Plugin("github", VERSION, backend="trio")


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next_cursor: str | None


class Found(Page[Issue]):
    total: int
    incomplete: bool


class _Destination(msgspec.Struct):
    repo: Repo
    number: Number | None = None


@cache
def _api() -> Api:
    return Api(plugin.settings.get("api_url") or "https://api.github.com", plugin.secrets["token"])


@cache
def _hooks() -> Hooks:
    return Hooks(_api(), plugin.data_folder)


def _excerpt(text: str, offset: int) -> Content:
    end = offset + _LONGEST_TEXT
    notice = [f"[Truncated: it has {len(text)} characters. Read on with offset={end}.]"] if end < len(text) else []
    return Content(text[offset:end], *notice)


@plugin.read
async def get_issue(repo: Repo, number: Number) -> Issue:
    """Gets one issue."""
    return (await _api().get(f"/repos/{repo}/issues/{number}")).read(Issue)


@plugin.read
async def list_issues(
    repo: Repo, state: State = "open", labels: tuple[str, ...] = (), limit: Limit = 30, cursor: Cursor = ""
) -> Page[Issue]:
    """Lists a repository's issues, newest first. Pull requests are left out, so a page may be short or empty."""
    query = {"state": state, "labels": ",".join(labels) or None, "per_page": str(limit)}
    answer, following = await _api().page(f"/repos/{repo}/issues", query, cursor)
    return Page([issue for issue in answer.read(list[Issue]) if issue.pull_request is None], following)


@plugin.read
async def search_issues(query: Annotated[str, Meta(max_length=1000)], limit: Limit = 30, cursor: Cursor = "") -> Found:
    """Searches issues or pull requests.

    Args:
        query: In GitHub's search syntax, with `is:issue` or `is:pr`. For example: `repo:octo/app is:pr timeout`.
    """
    answer, following = await _api().page("/search/issues", {"q": query, "per_page": limit}, cursor)
    results = answer.read(SearchResults)
    return Found(results.items, following, results.total_count, results.incomplete_results)


@plugin.read
async def get_pull_request(repo: Repo, number: Number) -> PullRequest:
    """Gets one pull request."""
    return (await _api().get(f"/repos/{repo}/pulls/{number}")).read(PullRequest)


@plugin.read
async def list_pull_requests(
    repo: Repo, state: State = "open", limit: Limit = 30, cursor: Cursor = ""
) -> Page[PullRequest]:
    """Lists a repository's pull requests, newest first."""
    answer, following = await _api().page(f"/repos/{repo}/pulls", {"state": state, "per_page": limit}, cursor)
    return Page(answer.read(list[PullRequest]), following)


@plugin.read
async def list_comments(repo: Repo, number: Number, limit: Limit = 30, cursor: Cursor = "") -> Page[Comment]:
    """Lists the comments on an issue, or in a pull request's conversation, oldest first."""
    answer, following = await _api().page(f"/repos/{repo}/issues/{number}/comments", {"per_page": limit}, cursor)
    return Page(answer.read(list[Comment]), following)


@plugin.read
async def read_file(
    repo: Repo, path: Annotated[str, Meta(max_length=4096)], ref: str | None = None, offset: Offset = 0
) -> Content:
    """Reads a UTF-8 text file of a repository. For a folder, it gives GitHub's listing as JSON.

    Args:
        ref: A branch, tag or commit, if not the default branch.
    """
    if ".." in path.split("/"):
        raise ToolError("The path must lie inside the repository, with no `..`.")
    location = f"/repos/{repo}/contents/{quote(path.strip('/'))}"
    answer = await _api().get(location, {"ref": ref}, "application/vnd.github.raw+json")
    try:
        return _excerpt(answer.body.decode("utf-8-sig"), offset)
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8 text.") from None


@plugin.read
async def read_diff(repo: Repo, number: Number, offset: Offset = 0) -> Content:
    """Reads a pull request's changes, as a unified diff."""
    answer = await _api().get(f"/repos/{repo}/pulls/{number}", accept="application/vnd.github.diff")
    return _excerpt(answer.body.decode(errors="backslashreplace"), offset)


async def reconcile(query: ReconcileQuery) -> ReconcileAnswer:
    """Looks for the marker of a new issue or comment."""
    where, key = msgspec.convert(query.arguments, _Destination), query.idempotency_key
    if where.number:
        return await markers.find(_api(), key, f"/repos/{where.repo}/issues/{where.number}/comments", {})
    # Not by the search API, whose index lags.
    own_issues = {"state": "all", "creator": await _api().login()}
    return await markers.find(_api(), key, f"/repos/{where.repo}/issues", own_issues)


@plugin.write(reconcile=reconcile, marker=markers.MARKER)
async def create_issue(
    context: Context, repo: Repo, title: Annotated[str, Meta(min_length=1, max_length=256)], body: Body = ""
) -> Issue:
    """Opens an issue."""
    post = {"title": title, "body": f"{body}\n\n{context.marker}"}
    return (await _api().write("POST", f"/repos/{repo}/issues", post)).read(Issue)


@plugin.write(reconcile=reconcile, marker=markers.MARKER)
async def comment(context: Context, repo: Repo, number: Number, body: Body) -> Comment:
    """Comments on an issue or a pull request."""
    post = {"body": f"{body}\n\n{context.marker}"}
    return (await _api().write("POST", f"/repos/{repo}/issues/{number}/comments", post)).read(Comment)


@plugin.on_webhook
async def deliver(delivery: WebhookDelivery) -> InboundEvent | None:
    return await event_of(delivery, _api())


@plugin.on_register_webhook
async def register(registration: WebhookRegistration) -> None:
    await _hooks().register(registration)


@plugin.on_online
async def online() -> None:
    _hooks().note_online()


@plugin.background
async def redeliver() -> None:
    await _hooks().serve_redelivery()


if __name__ == "__main__":
    try:
        _api()
    except ToolError as error:
        sys.exit(str(error))
    plugin.run()
