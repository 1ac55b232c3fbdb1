"""GitHub on loopback, with the one repository `octo/app`.

with GitHubMock() as github:       # the plugin takes api_url=github.url and the secret github.token
    number = github.add_issue("Title")["number"]
    github.add_comment(number, "Hello")        # delivered to each hook before it returns
    github.lose_answer("/comments")
"""

import hashlib
import hmac
import http.client
import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlencode, urlsplit

from tests.support.http_mock import HttpMock, Reply, route

REPO = "octo/app"
_IN_REPO = "/repos/{owner}/{repo}"
_WEB = f"https://github.example/{REPO}"


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _links(names):
    return {f"{name}_url": f"{_WEB}/{name}" for name in names.split()}


def _user(login):
    links = _links("avatar html followers following gists starred subscriptions organizations repos events")
    facts = {"login": login, "id": len(login), "node_id": "U", "gravatar_id": "", "type": "User", "site_admin": False}
    return facts | links | _links("received_events") | {"url": _WEB}


def _repository():
    links = _links(
        "html archive assignees blobs branches collaborators comments commits compare contents contributors "
        "deployments downloads events forks git_commits git_refs git_tags hooks issue_comment issue_events issues keys "
        "labels languages merges milestones notifications pulls releases stargazers statuses subscribers subscription "
        "tags teams trees clone git ssh svn mirror"
    )
    counts = "id forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count"
    flags = "private fork archived disabled has_downloads has_issues has_projects has_wiki has_pages"
    return (
        links
        | dict.fromkeys(counts.split(), 1)
        | dict.fromkeys(flags.split(), False)
        | dict.fromkeys(("description", "homepage", "language", "license", "pushed_at", "created_at", "updated_at"))
        | {"node_id": "R", "name": "app", "full_name": REPO, "owner": _user("octo"), "url": _WEB}
        | {"default_branch": "main"}
    )


def _complaint(status, message):
    return Reply(status, {"message": message, "documentation_url": _WEB})


class GitHubMock(HttpMock):
    token = "github-mock-token-7f3a91"
    login = "gatepost-bot"

    def __init__(self):
        super().__init__()
        self.issues = {}
        self.comments = []
        self.diffs = {}
        self.files = {}
        self.hooks = {}
        self.deliveries = []
        """Every attempt, oldest first, as the API lists it."""
        self._sent = {}
        self._ids = itertools.count(1000)
        self._courier = ThreadPoolExecutor(1)

    def __exit__(self, *_):
        self._courier.shutdown(cancel_futures=True)
        super().__exit__()

    # What people do on GitHub

    def add_issue(self, title, body=None, author="visitor", diff=None):
        """With a diff, it is a pull request."""
        issue, delivery = self._open(title, body, author, diff)
        delivery.result()
        return issue

    def add_comment(self, number, body, author="visitor"):
        comment, delivery = self._comment(number, body, author)
        delivery.result()
        return comment

    def add_hook(self, url, secret, content_type="json", events=("*",)):
        config = {"url": url, "secret": secret, "content_type": content_type}
        hook = {"id": next(self._ids), "type": "Repository", "name": "web", "active": True, "events": list(events)}
        hook |= _links("ping test") | {"url": _WEB, "config": config, "created_at": _now(), "updated_at": _now()}
        self.hooks[hook["id"]] = hook | {"last_response": {"code": None, "status": "unused", "message": None}}
        return self.hooks[hook["id"]]

    def deliver(self, event, payload, guid=None):
        """Sends an event to each hook that wants it. Gives each HTTP status, or 0 for no answer."""
        guid = guid or str(uuid.uuid4())
        wanting = [hook for hook in list(self.hooks.values()) if {"*", event} & {"ping", *hook["events"]}]
        return [self._attempt(hook["id"], guid, event, payload, redelivery=False) for hook in wanting]

    def undelivered(self):
        """The GUIDs of which no attempt succeeded."""
        return {d["guid"] for d in self.deliveries} - {d["guid"] for d in self.deliveries if d["status"] == "OK"}

    def _attempt(self, hook, guid, event, payload, redelivery):
        config, body, kind = self.hooks[hook]["config"], json.dumps(payload).encode(), "application/json"
        if config.get("content_type") != "json":
            body, kind = urlencode({"payload": body}).encode(), "application/x-www-form-urlencoded"
        signature = hmac.new(config["secret"].encode(), body, hashlib.sha256).hexdigest()
        headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": guid, "X-Hub-Signature-256": f"sha256={signature}"}
        url = urlsplit(config["url"])
        assert url.hostname in ("127.0.0.1", "localhost"), "the mock delivers to loopback alone"
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=10)
        try:
            connection.request("POST", url.path, body, headers | {"Content-Type": kind})
            status = connection.getresponse().status
        except (OSError, http.client.HTTPException):
            status = 0
        finally:
            connection.close()
        attempt = {"id": next(self._ids), "guid": guid, "delivered_at": _now(), "redelivery": redelivery}
        attempt |= {"duration": 0.1, "status": "OK" if status // 100 == 2 else "failed", "status_code": status}
        attempt |= {"event": event, "action": payload.get("action"), "installation_id": None, "repository_id": 1}
        with self.lock:
            self._sent[attempt["id"]] = hook, guid, event, payload
            self.deliveries.append(attempt)
        return status

    def _post(self, body, author, anchor):
        times = {"created_at": _now(), "updated_at": _now(), "author_association": "NONE"}
        facts = {"id": next(self._ids), "node_id": "N", "url": _WEB, "html_url": f"{_WEB}/issues/{anchor}"}
        return facts | times | {"body": body, "user": _user(author)}

    def _announce(self, event, action, author, **subjects):
        payload = {"action": action, **subjects, "repository": _repository(), "sender": _user(author)}
        return self._courier.submit(self.deliver, event, payload)

    def _open(self, title, body, author, diff=None):
        number = len(self.issues) + 1
        issue = self.issues[number] = self._post(body, author, number) | _links("comments events labels repository")
        issue |= {"number": number, "title": title, "state": "open", "locked": False, "labels": [], "comments": 0}
        issue |= {"assignee": None, "milestone": None, "closed_at": None}
        if diff is None:
            return issue, self._announce("issues", "opened", author, issue=issue)
        self.diffs[number] = diff
        issue["pull_request"] = _links("html diff patch") | {"url": _WEB}
        return issue, self._announce("pull_request", "opened", author, pull_request=self._pull(issue))

    def _comment(self, number, body, author):
        comment = self._post(body, author, f"{number}#comment") | {"issue_url": f"{_WEB}/issues/{number}"}
        self.comments.append(comment)
        issue = self.issues[number]
        issue["comments"] += 1
        return comment, self._announce("issue_comment", "created", author, issue=issue, comment=comment)

    def _pull(self, issue):
        sides = {
            side: {"label": ref, "ref": ref, "sha": "0" * 40, "user": _user("octo"), "repo": _repository()}
            for side, ref in [("head", "topic"), ("base", "main")]
        }
        names = "comments commits statuses html issue review_comments review_comment self"
        counts = dict.fromkeys(("additions", "deletions", "changed_files", "commits", "review_comments"), 1)
        return (
            {key: value for key, value in issue.items() if key != "pull_request"}
            | _links("diff patch issue commits review_comments review_comment statuses")
            | dict.fromkeys(("merged_at", "merge_commit_sha", "auto_merge", "mergeable", "merged_by"))
            | {"merged": False, "mergeable_state": "unknown", "maintainer_can_modify": False, **counts, **sides}
            | {"_links": {name: {"href": _WEB} for name in names.split()}}
        )

    # The API

    def answer(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return _complaint(401, "Bad credentials")
        try:
            function, parts = self.match(request)
            if request.path.startswith("/repos/"):
                parts = {REPO: parts[2:]}["/".join(parts[:2]).lower()]
            return function(self, request, *parts)
        except LookupError:
            return _complaint(404, "Not Found")

    def _page(self, request, items, parameter="page"):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get(parameter, 1))
        link = f'<{self.url}{request.path}?{urlencode(request.query | {parameter: page + 1})}>; rel="next"'
        return Reply(200, items[(page - 1) * size : page * size], {"Link": link} if page * size < len(items) else {})

    def _newest(self, request):
        state = request.query.get("state", "open")
        return [issue for issue in reversed(self.issues.values()) if state in ("all", issue["state"])]

    @route("GET", "/user")
    def _get_user(self, _request):
        counts = dict.fromkeys(("public_repos", "public_gists", "followers", "following"), 0)
        blanks = dict.fromkeys(("name", "company", "blog", "location", "email", "hireable", "bio"))
        return Reply(200, _user(self.login) | counts | blanks | {"created_at": _now(), "updated_at": _now()})

    @route("GET", "/search/issues")
    def _search(self, request):
        terms = request.query["q"].split()
        found = [
            issue | {"score": 1.0, "body": issue["body"] or ""}
            for issue in self.issues.values()
            if all(term in f"{issue['title']} {issue['body']}" for term in terms if ":" not in term)
            and ("is:issue" if "pull_request" in issue else "is:pr") not in terms
        ]
        page = self._page(request, found)
        summary = {"total_count": len(found), "incomplete_results": False, "search_type": "lexical"}
        return Reply(200, summary | {"items": page.body}, page.headers)

    @route("GET", _IN_REPO + "/issues")
    def _list_issues(self, request):
        creator, labels = request.query.get("creator"), set(request.query.get("labels", "").split(",")) - {""}
        issues = [issue for issue in self._newest(request) if creator in (None, issue["user"]["login"])]
        return self._page(request, [issue for issue in issues if labels <= set(issue["labels"])])

    @route("POST", _IN_REPO + "/issues")
    def _create_issue(self, request):
        return Reply(201, self._open(request.body["title"], request.body.get("body"), self.login)[0])

    @route("GET", _IN_REPO + "/issues/{issue_number}")
    def _get_issue(self, _request, number):
        return Reply(200, self.issues[int(number)])

    @route("GET", _IN_REPO + "/issues/{issue_number}/comments")
    def _list_comments(self, request, number):
        url = self.issues[int(number)]["html_url"]
        return self._page(request, [comment for comment in self.comments if comment["issue_url"] == url])

    @route("POST", _IN_REPO + "/issues/{issue_number}/comments")
    def _create_comment(self, request, number):
        return Reply(201, self._comment(self.issues[int(number)]["number"], request.body["body"], self.login)[0])

    @route("GET", _IN_REPO + "/pulls")
    def _list_pulls(self, request):
        return self._page(request, [self._pull(issue) for issue in self._newest(request) if "pull_request" in issue])

    @route("GET", _IN_REPO + "/pulls/{pull_number}")
    def _get_pull(self, request, number):
        diff = self.diffs[int(number)]
        return Reply(
            200, diff.encode() if "diff" in request.headers["accept"] else self._pull(self.issues[int(number)])
        )

    @route("GET", _IN_REPO + "/contents/{path}")
    def _get_file(self, request, path):
        return Reply(200, self.files[path]) if "raw" in request.headers["accept"] else _complaint(415, "Raw only")

    @route("GET", _IN_REPO + "/hooks")
    def _list_hooks(self, request):
        hidden = [hook | {"config": hook["config"] | {"secret": "********"}} for hook in self.hooks.values()]
        return self._page(request, hidden)

    @route("POST", _IN_REPO + "/hooks")
    def _create_hook(self, request):
        config = request.body["config"]
        if config["url"] in [hook["config"]["url"] for hook in self.hooks.values()]:
            return _complaint(422, "Hook already exists on this repository")
        hook = self.add_hook(config["url"], config["secret"], config.get("content_type"), request.body["events"])
        self._courier.submit(self.deliver, "ping", {"zen": "Keep it simple.", "hook_id": hook["id"]})
        return Reply(201, hook)

    @route("PATCH", _IN_REPO + "/hooks/{hook_id}")
    def _update_hook(self, request, hook):
        self.hooks[int(hook)].update(request.body)
        return Reply(200, self.hooks[int(hook)])

    @route("GET", _IN_REPO + "/hooks/{hook_id}/deliveries")
    def _list_deliveries(self, request, hook):
        wanted = self.hooks[int(hook)]["id"]
        return self._page(request, [d for d in reversed(self.deliveries) if self._sent[d["id"]][0] == wanted], "cursor")

    @route("POST", _IN_REPO + "/hooks/{hook_id}/deliveries/{delivery_id}/attempts")
    def _redeliver(self, _request, _hook, delivery):
        self._courier.submit(self._attempt, *self._sent[int(delivery)], redelivery=True)
        return Reply(202, {})
