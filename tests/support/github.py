"""A GitHub Enterprise on loopback, over a real bare repository, and the people around it.

Every request and reply is held to GitHub's OpenAPI description or its GraphQL schema. That settles
their shapes. The behaviour follows GitHub's documents, which `github_state` lists.
"""

import hashlib
import json
import os
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.github_access import PREFIXES
from tests.support.github_description import complete, find_operation, operations
from tests.support.github_loopback import Answer, Loopback
from tests.support.github_repository import Repository
from tests.support.github_state import APP_ID, NAME, OWNER, PullRequest, Refusal, Rules
from tests.support.programs import require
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
        self.counted = []  # The calls that GitHub would count against the rate limit.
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
        assert not self.violations, self.violations

    def table(self, **settings):
        """For `Host.configure`."""
        settings = self.settings | {"follow_interval": 0.2} | settings
        return "[repos.app]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())

    def token_file(self, access, kind="classic"):
        """`access` is "read", "write" or "admin"."""
        user = {"write": "executor", "read": "reader"}.get(access, access)
        path = self.folder / f"{access}.{kind}.token"
        path.write_text(f"{PREFIXES[kind]}{user}\n")
        path.chmod(0o600)
        return str(path)

    def app_table(self, **settings):
        """Registers an app, and gives the table that logs in as it."""
        key, file = rsa.generate_private_key(65537, 2048), self.folder / "app.pem"
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        file.touch(0o600)
        file.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        self.repository.app_key = key.public_key()
        table = self.table(**settings).replace("forge_token_file", "# forge_token_file")
        return f"{table}github_app = {{ app_id = {APP_ID}, key_file = {json.dumps(str(file))} }}\n"

    def push(self, branch, files):
        return self.remote.commit(files, branch)

    def open_pull(self, branch, base="main"):
        number = next(self.repository.numbers)
        self.repository.pulls[number] = PullRequest(number, branch, None, branch, base)
        return number

    def act(self, method, *args, **options):
        """Calls a method of the repository, between two requests."""
        with self._lock:
            return getattr(self.repository, method)(*args, **options)

    def paused(self):
        """Answers no request within a `with` block."""
        return self._lock

    def gh(self, *args):
        """Runs the real `gh` as an administrator, and says whether it succeeded.

        It speaks plain HTTP to the name github.localhost, and every proxy is this stand-in.
        """
        home = self.folder / "gh-home"
        home.mkdir(exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "GH_NO_UPDATE_NOTIFIER": "1"}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], self.server.url)
        env |= dict.fromkeys(["GH_TOKEN", "GH_ENTERPRISE_TOKEN"], "token-of-admin")
        env |= {"GH_HOST": "github.localhost", "GH_REPO": f"github.localhost/{OWNER}/{NAME}"}
        argv = [require("gh"), *map(str, args)]
        done = subprocess.run(argv, env=env, cwd=home, capture_output=True, text=True, timeout=120)
        assert not self.violations, done.stderr
        return SimpleNamespace(ok=not done.returncode, said=done.stdout + done.stderr)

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
        return self.act("add_review", self.repository.pulls[number], verdict, body, by, comments)

    def dismiss(self, number, review):
        self.act("dismiss", self.repository.pulls[number], review)

    def comment(self, number, body, *, by="writer"):
        self.act("add_comment", self.repository.issue_or_pull(number), body, by)

    def protect(self, branch, checks=(), **rules):
        self.repository.protections[branch] = Rules(list(checks), **rules)

    def open_issue(self, title, body, *, by="writer"):
        return self.act("add_issue", title, body, by)

    def close_pull(self, number):
        self.act("close", self.repository.pulls[number])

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
        login = self.repository.log_in(request.headers.get("Authorization", ""))
        if request.command == "POST" and url.path in ("/api/graphql", "/graphql"):
            from tests.support import github_graphql  # Most tests need none of it.

            self.counted.append("graphql")
            return Answer(200, github_graphql.answer(self.repository, login.user, **request.body))
        assert url.path.startswith("/api/v3/")
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        operation = find_operation(request.command, path)
        call = Call(**operation.read_request(path, query, request.body), body=request.body)
        call.user = login.user
        call.has_more = False
        self.calls.append(operation.name)
        mishaps = self.mishaps[operation.name]
        mishap = mishaps.pop(0) if mishaps else None
        answer = mishap if isinstance(mishap, Answer) else self._serve(login, operation, call)
        # A reply that has not changed is a 304, which is not counted. [practices]
        if request.command == "GET" and answer.status == 200:
            etag = f'W/"{hashlib.sha256(repr(answer.body).encode()).hexdigest()}"'
            if request.headers.get("If-None-Match") == etag:
                return Answer(304)
            answer.headers["ETag"] = etag
        self.counted.append(operation.name)
        body = complete(operation.reply_schema(answer.status), answer.body)
        operation.check_reply(answer.status, body)
        if call.has_more:
            following = urlencode(query | {"page": call.page + 1})
            answer.headers["Link"] = f'<{self.server.url}{url.path}?{following}>; rel="next"'
        return None if mishap is LOST else Answer(answer.status, body, answer.headers)

    def _serve(self, login, operation, call):
        serve = getattr(self.repository, operation.name.replace("/", "_").replace("-", "_"))
        try:
            self.repository.admit(login, operation, call)
            answer = serve(call)
        except Refusal as refusal:
            return refusal.answer
        return answer if isinstance(answer, Answer) else Answer(200, answer)
