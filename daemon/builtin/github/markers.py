"""GitHub has no idempotency keys, so each write ends in a hidden marker by which it can be found again."""

import re
from contextlib import aclosing

from gatepost.plugin import ReconcileAnswer

from ..service import Query
from .api import Api
from .resources import Post

MARKER = "<!-- gatepost:{key} -->"
_MARKED = re.compile(MARKER.format(key="([A-Za-z0-9_-]{1,50})") + r"\Z")
_MOST_PAGES = 30


def key_of(body: str | None) -> str | None:
    """Only a marker at the very end counts: one before it was quoted, or written by the agent."""
    found = _MARKED.search((body or "").rstrip())
    return found[1] if found else None


async def find(api: Api, key: str, path: str, query: Query) -> ReconcileAnswer:
    """Anyone can copy a marker, so it must be in a post by the token's own account."""
    author = await api.login()
    async with aclosing(api.pages(path, query, list[Post], _MOST_PAGES)) as pages:
        async for page in pages:
            for post in page:
                if key_of(post.body) == key and post.user and post.user.login == author:
                    return ReconcileAnswer("succeeded", f"Its marker is in {post.html_url}")
    return ReconcileAnswer("unknown", "Its marker was not found, but the post may be late, edited or deleted.")
