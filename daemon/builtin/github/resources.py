"""The parts of GitHub's resources that an agent is given. Decoding drops the rest."""

from typing import Annotated

import msgspec

REPO_PATTERN = r"^[A-Za-z0-9_-]+/\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$"
Repo = Annotated[str, msgspec.Meta(pattern=REPO_PATTERN, max_length=200, description="OWNER/NAME")]


class Resource(msgspec.Struct, omit_defaults=True):
    pass


class User(Resource):
    login: str


class Label(Resource):
    name: str = ""


class Link(Resource):
    html_url: str | None = None


class Branch(Resource):
    ref: str
    sha: str


class Post(Resource, kw_only=True):
    html_url: str
    created_at: str
    user: User | None = None
    body: str | None = None


class Comment(Post):
    id: int


class Topic(Post):
    number: int
    title: str
    state: str
    updated_at: str
    labels: list[Label | str] = []
    assignees: list[User] | None = None


class Issue(Topic):
    """An issue, or a pull request if it has `pull_request`."""

    comments: int = 0
    pull_request: Link | None = None


class PullRequest(Topic, kw_only=True):
    """A pull request."""

    head: Branch
    base: Branch
    draft: bool = False
    merged_at: str | None = None


class SearchResults(Resource):
    total_count: int
    incomplete_results: bool
    items: list[Issue]
