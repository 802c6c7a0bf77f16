"""A GitHub Enterprise on loopback, over a real bare repository.

Every request and reply is held to GitHub's OpenAPI description. That settles their shapes; how
the repository behaves is this suite's own reading of GitHub's documentation.
"""

import threading
from collections import defaultdict
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.github_description import complete, find_operation, operations
from tests.support.github_loopback import Answer, Loopback
from tests.support.github_repository import MOMENT, NAME, OWNER, ROLES, Refusal, Repository
from tests.support.remote import Remote

LOST = object()  # The request takes effect, and its reply never comes.


class Call(SimpleNamespace):
    def page_of(self, items):
        size = min(self.per_page, 100)
        self.has_more = len(items) > self.page * size
        return items[(self.page - 1) * size : self.page * size]


class GitHubWorld:
    def __init__(self, folder):
        operations()  # Skips the test where the description is not installed.
        self.folder, self.remote = folder, Remote(folder)
        self.violations, self.calls = [], []
        self.mishaps = defaultdict(list)  # By operation: an Answer or LOST for each next call.
        self._lock = threading.RLock()

    def __enter__(self):
        self._servers = ExitStack()
        self.server = self._servers.enter_context(Loopback(self._answer))
        self.storage = self._servers.enter_context(Loopback(self._stored_log))
        self.repository = Repository(self.remote, self.server.url, self.storage.url)
        self.settings = {
            "url": self.remote.url,
            "forge": "github",
            "forge_url": self.repository.url,
            "forge_token_file": self.token_file("write"),
        }
        return self

    def __exit__(self, *_):
        self._servers.close()
        assert not self.violations

    def token_file(self, access):
        path = self.folder / f"{access}.token"
        path.write_text(f"token-of-{'executor' if access == 'write' else 'reader'}\n")
        path.chmod(0o600)
        return str(path)

    def push(self, branch, files):
        return self.remote.commit(files, branch)

    def head(self, branch):
        return self.remote.head(branch)

    def post_status(self, head, name, state):
        with self._lock:
            status = {"id": next(self.repository.ids), "context": name, "state": state}
            self.repository.statuses[head][name] = status

    def post_check_run(self, head, name, conclusion, **more):
        with self._lock:
            self.repository.add_check_run(head, name, conclusion, **more)

    def review(self, number, verdict, body="", *, by="writer", comments=()):
        with self._lock:
            pull, id = self.repository.pulls[number], next(self.repository.ids)
            common = {"user": {"login": by}, "author_association": "MEMBER"}
            common["commit_id"] = self.repository.head_of(pull)
            review = {"id": id, "state": verdict.upper(), "body": body, "submitted_at": MOMENT}
            pull.reviews.append(common | review)
            for path, line, text in comments:
                comment = {"pull_request_review_id": id, "path": path, "line": line, "body": text}
                pull.comments.append(common | comment)
            return id

    def dismiss(self, number, review):
        (found,) = (r for r in self.repository.pulls[number].reviews if r["id"] == review)
        found["state"] = "DISMISSED"

    def protect(self, branch, checks):
        self.repository.protections[branch] = checks

    def open_issue(self, title, body):
        number = next(self.repository.numbers)
        issue = {"number": number, "title": title, "body": body or None}
        self.repository.issues[number] = issue | {
            "html_url": f"{self.repository.url}/issues/{number}"
        }
        return number

    def close_pull(self, number):
        pull = self.repository.pulls[number]
        pull.closed_at_head = self.repository.head_of(pull)

    def _stored_log(self, request):
        return Answer(body=self.repository.logs[int(request.path[1:])].encode())

    def _answer(self, request):
        try:
            with self._lock:
                return self._validated(request)
        except Exception as error:
            self.violations.append(error)
            return Answer(400, {"message": repr(error)})

    def _validated(self, request):
        url = urlsplit(request.path)
        user = request.headers.get("Authorization", "").removeprefix("Bearer token-of-")
        if (request.command, url.path) == ("POST", "/api/graphql"):
            return Answer(200, self.repository.graphql(user, **request.body))
        assert url.path.startswith("/api/v3/")
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        operation = find_operation(request.command, path)
        call = Call(**operation.read_request(path, query, request.body), body=request.body)
        call.user = user
        call.has_more = False
        self.calls.append(operation.name)
        mishaps = self.mishaps[operation.name]
        mishap = mishaps.pop(0) if mishaps else None
        answer = mishap if isinstance(mishap, Answer) else self._serve(operation, call)
        body = complete(operation.reply_schema(answer.status), answer.body)
        operation.check_reply(answer.status, body)
        if call.has_more:
            following = urlencode(query | {"page": call.page + 1})
            answer.headers["Link"] = f'<{self.server.url}{url.path}?{following}>; rel="next"'
        return None if mishap is LOST else Answer(answer.status, body, answer.headers)

    def _serve(self, operation, call):
        if call.user not in ROLES:
            return Answer(401, {"message": "Bad credentials"})
        if (call.owner, call.repo) != (OWNER, NAME):
            return Answer(404, {"message": "Not Found"})
        if operation.described["method"] != "get" and ROLES[call.user] != "write":
            return Answer(403, {"message": "Resource not accessible by personal access token"})
        serve = getattr(self.repository, operation.name.replace("/", "_").replace("-", "_"))
        try:
            answer = serve(call)
        except Refusal as refusal:
            return refusal.answer
        return answer if isinstance(answer, Answer) else Answer(200, answer)
