"""A real Gitea on loopback, and repositories on it. All that would call out is switched off."""

import atexit
import functools
import itertools
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import requests

from tests.support.processes import SESSION_SERVERS
from tests.support.programs import unavailable
from tests.support.remote import Remote, git
from tests.support.waiting import until

# The owner is the server's admin. The bot and the writer may push; the outsider may only read.
OWNER, BOT, WRITER, OUTSIDER = "owner", "bot", "writer", "outsider"
EVENTS = {"approved": "APPROVED", "changes_requested": "REQUEST_CHANGES", "commented": "COMMENT"}
INSTALLED = Path(__file__).parents[2] / ".tools/gitea/bin"
SETTINGS = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[repository]
ROOT = {folder}/repositories
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
DISABLE_WEBHOOKS = true
[git.config]
core.fsync = none
[queue]
TYPE = channel
; The default. With a channel here, Gitea was seen to answer "try again later" for good.
[queue.pr_patch_checker]
TYPE = level
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[mirror]
ENABLED = false
[migrations]
ALLOWED_DOMAINS = none.invalid
[openid]
ENABLE_OPENID_SIGNIN = false
[oauth2]
ENABLED = false
"""


def find_program():
    return shutil.which("gitea", path=f"{INSTALLED}:{os.environ['PATH']}")


@functools.cache
def shared_server():
    """One for this process, until it exits."""
    if not find_program():
        unavailable("Gitea")
    server = Gitea()
    atexit.register(server.close)
    return server


class Gitea:
    def __init__(self):
        # Not under pytest's folder, which only its owner can enter.
        self.folder = Path(tempfile.mkdtemp(prefix="gitea-"))
        self.log = self.folder / "log.txt"
        self.password = secrets.token_hex(12)
        self.numbers = itertools.count()
        self._session = requests.Session()
        self._session.trust_env = False
        self._start()
        for user in (BOT, WRITER, OUTSIDER):
            account = {"username": user, "email": f"{user}@example.invalid"}
            account |= {"password": self.password, "must_change_password": False}
            self.api("POST", "/admin/users", account)
        self.token = self.new_token(BOT, "write:repository", "read:issue")

    def api(self, method, path, body=None, *, user=OWNER, **query):
        options = {"json": body, "params": query, "auth": (user, self.password), "timeout": 60}
        reply = self._session.request(method, f"{self.url}/api/v1{path}", **options)
        assert reply.ok, (method, path, reply.status_code, reply.text)
        return reply.json() if reply.content else None

    def render(self, markdown):
        """As the page of a pull request would."""
        wanted = {"Text": markdown, "Mode": "comment"}
        options = {"json": wanted, "auth": (OWNER, self.password), "timeout": 60}
        return self._session.post(f"{self.url}/api/v1/markdown", **options).text

    def new_token(self, user, *scopes):
        wanted = {"name": f"token{next(self.numbers)}", "scopes": scopes}
        return self.api("POST", f"/users/{user}/tokens", wanted, user=user)["sha1"]

    def close(self):
        self._process.kill()
        self._process.wait(60)
        SESSION_SERVERS.discard(self._process.pid)
        shutil.rmtree(self.folder, ignore_errors=True)  # A git of the server's may still write.

    def _start(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        (self.folder / "app.ini").write_text(SETTINGS.format(folder=self.folder, port=port))
        options = self._as_owner()
        for path in (self.folder, self.folder / "app.ini"):
            os.chown(path, options.get("user", -1), -1)
        gitea = [self._reachable_program(), "--config", self.folder / "app.ini"]
        admin = ["admin", "user", "create", "--admin", "--username", OWNER]
        admin += ["--password", self.password, "--email", "owner@example.invalid"]
        for command in (["migrate"], admin):
            done = subprocess.run([*gitea, *command], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*gitea, "web"], stdout=log, stderr=log, start_new_session=True, **options
            )
        SESSION_SERVERS.add(self._process.pid)
        until(self._answers, 120, "Gitea")

    def _reachable_program(self):
        """Another user may be unable to enter the checkout."""
        program = Path(find_program()).resolve()
        if all(folder.stat().st_mode & 0o001 for folder in program.parents):
            return program
        return shutil.copy(program, self.folder / "gitea")

    def _as_owner(self):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        options = {"cwd": self.folder, "env": env}
        if os.geteuid():
            return options
        nobody = pwd.getpwnam("nobody")  # Gitea refuses to run as root.
        return options | {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _answers(self):
        assert self._process.poll() is None, self.log.read_text()
        with suppress(requests.ConnectionError):
            return self._session.get(f"{self.url}/api/healthz", timeout=60).ok


class GiteaRepo(Remote):
    """A new repository. As a `Remote`, it is pushed to by the writer and read from the disk."""

    def __init__(self, server: Gitea, folder: Path, files=None, *, private=False):
        folder.mkdir(parents=True)
        self.server, self.name = server, f"repo{next(server.numbers)}"
        self.path = server.folder / "repositories" / OWNER / f"{self.name}.git"
        self.clone, self.token_file = folder / "clone", folder / "forge-token"
        self.public_url = f"{server.url}/{OWNER}/{self.name}.git"
        self.url = self.public_url.replace("//", f"//{WRITER}:{server.password}@")
        self.token_file.write_text(f"{server.token}\n")
        self.token_file.chmod(0o600)
        wanted = {"name": self.name, "default_branch": "main", "private": private}
        server.api("POST", "/user/repos", wanted)
        for user in (BOT, WRITER):
            self.api("PUT", f"/collaborators/{user}", {"permission": "write"})
        # Each hook costs a start of the program, and these two have no work until `protect`.
        for hook in ("update", "pre-receive"):
            (self.path / "hooks" / hook).rename(self.path / "hooks" / f"{hook}.off")
        git(folder, "init", "-q", "-b", "main", self.clone)
        self.commit(files or {"README": "hello\n"})
        until(lambda: not self.api("GET", "")["empty"], what="Gitea to see the first push")

    def table(self, name="app", **settings):
        """For `Host.configure`. Each value is a string, a number or a flag."""
        settings = {
            "url": self.public_url,
            "forge": "gitea",
            "forge_token_file": str(self.token_file),
            "follow_interval": 0.2,
            **settings,
        }
        lines = (f"{k} = {str(v).lower() if isinstance(v, bool) else repr(v)}\n"
                 for k, v in settings.items())  # fmt: skip
        return f"[repos.{name}]\n{''.join(lines)}"

    def api(self, method, path, body=None, **options):
        return self.server.api(method, f"/repos/{OWNER}/{self.name}{path}", body, **options)

    def token_of(self, user):
        """A file that holds a new token of theirs."""
        file = self.token_file.with_name(f"{user}-token")
        file.write_text(self.server.new_token(user, "write:repository", "read:issue"))
        return file

    def git(self, *args, check=True):
        """Naming the folder spares git its doubts about another user's repository."""
        return super().git("--git-dir=.", *args, check=check)

    def status(self, head, state, name="ci", description="", url=""):
        """`state` is "pending", "success", "failure", "error", "warning" or "skipped"."""
        status = {"state": state, "context": name, "description": description, "target_url": url}
        return self.api("POST", f"/statuses/{head}", status, user=WRITER)

    def review(self, number, event, body="", *, user=WRITER, comments=(), head=None):
        """`event` is "APPROVED", "REQUEST_CHANGES" or "COMMENT". A comment: (path, line, text).

        Without `head` it is on the one that Gitea knows, which lags just after a push.
        """
        placed = [{"path": p, "new_position": line, "body": text} for p, line, text in comments]
        review = {"event": event, "body": body, "comments": placed, "commit_id": head}
        return self.api("POST", f"/pulls/{number}/reviews", review, user=user)

    def comment(self, number, body, *, user=WRITER):
        self.api("POST", f"/issues/{number}/comments", {"body": body}, user=user)

    def protect(self, branch="main", checks=(), approvals=0, **options):
        for hook in self.path.glob("hooks/*.off"):
            hook.rename(hook.with_suffix(""))
        rule = {"rule_name": branch, "enable_push": True, "required_approvals": approvals}
        rule |= {"enable_status_check": bool(checks), "status_check_contexts": list(checks)}
        self.api("POST", "/branch_protections", rule | options)

    def open_issue(self, title, body=""):
        return self.api("POST", "/issues", {"title": title, "body": body}, user=WRITER)["number"]

    def open_pull(self, branch, base="main", title="Change files", body="", user=BOT):
        wanted = {"head": branch, "base": base, "title": title, "body": body}
        return self.api("POST", "/pulls", wanted, user=user)["number"]

    def pull(self, number):
        return self.api("GET", f"/pulls/{number}")

    def pulls(self):
        """Oldest first, in any state."""
        return sorted(self.api("GET", "/pulls", state="all", limit=50), key=lambda p: p["number"])

    def close_pull(self, number):
        self.api("PATCH", f"/pulls/{number}", {"state": "closed"})

    def merge(self, number, method="merge"):
        """As a person would, once Gitea has found that it can."""
        until(lambda: self.pull(number)["mergeable"], what=f"#{number} to be mergeable")
        self.api("POST", f"/pulls/{number}/merge", {"Do": method}, user=WRITER)
        return self.pull(number)["merge_commit_sha"]


class GiteaWorld(AbstractContextManager):
    """For the conformance suite."""

    def __init__(self, folder):
        self.repo = repo = GiteaRepo(shared_server(), folder)
        self.settings = {"url": repo.public_url, "forge": "gitea"}
        self.settings["forge_token_file"] = str(repo.token_file)
        self.head, self.protect = repo.head, repo.protect
        self.open_issue, self.close_pull = repo.open_issue, repo.close_pull

    def __exit__(self, *_):
        """Leaves the repository until the server closes.

        Gitea handles a push in the background, with one worker on a small machine. Deleting the
        repository meanwhile can hang that worker for good, and then no later push is seen.
        """

    def token_file(self, access):
        self.repo.api("PUT", f"/collaborators/{OUTSIDER}", {"permission": access})
        return str(self.repo.token_of(OUTSIDER))

    def push(self, branch, files):
        return self.repo.commit(files, branch)

    def post_status(self, head, name, state):
        self.repo.status(head, state, name)

    def review(self, number, verdict, body="", *, by=WRITER, comments=()):
        event = EVENTS[verdict]
        body = body or ("" if event == "APPROVED" else "Gitea wants a reason.")
        return self.repo.review(number, event, body, user=by, comments=comments)["id"]

    def comment(self, number, body, *, by=WRITER):
        self.repo.comment(number, body, user=by)

    def dismiss(self, number, review):
        self.repo.api("POST", f"/pulls/{number}/reviews/{review}/dismissals", {"message": "Old."})
