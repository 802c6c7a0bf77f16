"""What the stand-in for GitHub stores, and the sources of its behaviour.

Each rule in the `github_*` modules names its source in brackets:

    [rest]        the route's description in @octokit/openapi
    [schema]      the field's description in @octokit/graphql-schema
    [protected]   github/docs, "About protected branches"
    [required]    github/docs, "Troubleshooting required status checks"
    [dismissing]  github/docs, "Dismissing a pull request review"
    [approving]   github/docs, "Approving a pull request with required reviews"
    [queue]       github/docs, "Managing a merge queue", "Merging a pull request with a merge queue"
    [practices]   github/docs, "Best practices for using the REST API"
    [tokens]      github/docs, "Managing your personal access tokens"
    [branches]    github/docs, "Managing branches within your repository"
    [jwt]         github/docs, "Generating a JSON Web Token (JWT) for a GitHub App"
    [apps]        github/docs, "Authenticating as a GitHub App installation"
    [trouble]     github/docs, "Troubleshooting the REST API"
    [events]      the schemas `labeled-issue-event` and `renamed-issue-event` in @octokit/openapi
    [edits]       `UserContentEdit` in the schema; that `diff` is the whole text after the edit is a
                  user's report, issue 3126 of kurone-kito/idd-skill
    [cli 14223]   a user's report, issue 14223 of cli/cli
    [assumed]     no document that was read says; github.com was not reached
"""

import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.support.github_loopback import Answer

OWNER, NAME = "acme", "widgets"
ROLES = {"executor": "write", "writer": "write", "reader": "read", "outsider": "read"}
ROLES |= {"second": "write", "admin": "admin"}
APP_ID, APP = 7, "robot[bot]"
MOMENT = "2020-01-01T00:00:00Z"


class Refusal(Exception):
    def __init__(self, status, message, **more):
        self.answer = Answer(status, {"message": message, **more})


def found(thing):
    if thing is None:
        raise Refusal(404, "Not Found")
    return thing


def invalid(message):
    return Refusal(422, "Validation Failed", errors=[{"code": "custom", "message": message}])


@dataclass
class PullRequest:
    number: int
    title: str
    body: str | None
    branch: str
    base: str
    draft: bool = False
    author: str = "executor"
    from_fork: bool = False
    closed_at_head: str | None = None
    merge_commit: str | None = None
    judged: tuple = ()  # The base and head for which `mergeable` has been worked out.
    reviews: list = field(default_factory=list)
    threads: list = field(default_factory=list)  # As GraphQL shows them.
    labels: list = field(default_factory=list)
    requested: list = field(default_factory=list)  # Of whom a review was asked.
    conversation: list = field(default_factory=list)
    timeline: list = field(default_factory=list)  # As GraphQL shows it.


@dataclass
class Rules:
    """A branch's protection, or its ruleset."""

    checks: list = field(default_factory=list)
    strict: bool = False
    approvals: int = 0
    code_owner: str | None = None
    queue: bool = False
    linear: bool = False


class State:
    def __init__(self, remote, site, storage):
        self.remote, self.storage = remote, storage
        self.url = f"{site}/{OWNER}/{NAME}"
        self.numbers, self.ids = itertools.count(1), itertools.count(1000)
        self.issues, self.pulls, self.labels = {}, {}, set()
        self.check_runs, self.workflow_runs, self.jobs, self.logs = {}, {}, {}, {}
        self.statuses, self.pushes = defaultdict(dict), defaultdict(list)
        self.protections, self.rulesets = {}, {}  # Each holds Rules, by branch.
        self.queue = []
        self.has_paid_plan = True
        self.withheld = {}  # By permission, "read" or "none", for tokens that are not classic.
        self.app_key, self.is_installed = None, True
        self.app_tokens, self.token_lifetime = {}, 3600  # Each token has its expiry.
        self.merge_methods = {"merge", "squash", "rebase"}
        self.deletes_merged_branches = False
        self._seconds = itertools.count(1_700_000_000)
        self.merged_tree = functools.cache(self._merged_tree)
        self.holds = functools.cache(self._holds)

    def now(self):
        """Gives a time that is a second later than the last."""
        return datetime.fromtimestamp(next(self._seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def head(self, branch):
        loose = self.remote.path / "refs/heads" / branch
        return loose.read_text().strip() if loose.is_file() else self.remote.head(branch)

    def head_of(self, pull):
        return pull.closed_at_head or self.head(pull.branch)

    def _merged_tree(self, base, head):
        output = self.remote.git("merge-tree", "--write-tree", base, head, check=False)
        tree, *conflicts = output.splitlines()
        return None if conflicts else tree

    def _holds(self, head, commit):
        return not self.remote.git("rev-list", "-1", commit, f"^{head}")
