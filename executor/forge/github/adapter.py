"""This module speaks to GitHub and GitHub Enterprise, through REST wherever that can do it."""

import time
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any
from urllib.parse import quote

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge.address import Address, locate, segment
from executor.forge.api import LOG_TAIL, Api, refusal
from executor.forge.github import access, graphql, threads
from executor.forge.github.app import AppLogin
from executor.forge.github.checks import CHECK_RUN, JOB, hides_check_runs, read_checks
from executor.forge.github.site import HEADERS, api_root
from executor.forge.protocol import Comment, Conflicts, Gap, QueuePlace
from executor.forge.rest import FULL_PAGES, Json, RestForge, moment
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.pull import (
    CiCheck,
    CiState,
    MergeState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    Thread,
    is_app,
)
from executor.model.records import replace

MAX_TITLE = 256
VERDICTS = {verdict.upper(): verdict for verdict in ReviewVerdict}
LASTING_REFUSALS = ("not allowed", "merge queue", "can't be rebased")
MERGE_STATES = {state.value: state for state in MergeState} | {"has_hooks": MergeState.CLEAN}
REFUSING_STATES = {
    MergeState.UNKNOWN: ErrorKind.MERGE_NOT_READY,
    MergeState.BLOCKED: ErrorKind.MERGE_BLOCKED,
    MergeState.BEHIND: ErrorKind.MERGE_BEHIND,
}
BASE_MOVED = "base branch was modified"
JUDGING_PAUSES = (0.1, 0.5, 1.0, 2.0, 4.0)  # GitHub judges a merge only once it has been asked.
SETTINGS_LAST = 300.0  # How long an answer is kept where asking again would cost a request.


def connect(repo: RepoSettings, home: Home) -> "GitHub":
    """Returns the repository's forge, without making a request."""
    address = locate(repo)
    root = f"{api_root(address.site)}/repos/{address.path}"
    app = repo.github_app
    login = AppLogin(app.app_id, app.key_file, address, home) if app else repo.forge_token_file
    return GitHub(Api(root, login or "", home, HEADERS), address)


class GitHub(RestForge):
    """Implements `Forge` for GitHub."""

    def __init__(self, api: Api, address: Address) -> None:
        super().__init__(api, address)
        url = f"{api_root(address.site).removesuffix('/v3')}/graphql"
        self._graphql = partial(graphql.ask, api, url)

    def read_pull(self, data: Json) -> Pull:
        """Adds GitHub's verdict. One that we do not know is no leave to merge."""
        state = MERGE_STATES.get(data.get("mergeable_state", "unknown"), MergeState.BLOCKED)
        return replace(super().read_pull(data), merge_state=state)

    def may_push(self, repository: Json) -> bool:
        """Also accepts an app's token, which has no role and is not even shown as able to read."""
        role = repository.get("permissions", {})
        return bool(role.get("push") or not role.get("pull"))

    def gaps(self, repo: RepoSettings) -> list[Gap]:
        reply = self.api.send("GET", "")
        gaps = list(access.missing_permissions(self.api, reply, is_app=bool(repo.github_app)))
        base = reply.json()["default_branch"]
        try:
            branch = (self.about(graphql.PROTECTION) or {}).get("defaultBranchRef") or {}
            if not self.has_merge_queue(base):  # A queue merges by its own method.
                rules, protection = partial(self._rules, base), branch.get("refUpdateRule") or {}
                gaps += access.hindering_rules(repo, reply.json(), rules, protection)
        except AttemptError as error:
            if error.kind is not ErrorKind.FORGE_REFUSED:
                raise
            gaps.append(Gap(f"The login cannot read the rules of {base}. {error.message}"))
        people = {name.removeprefix("@") for name in repo.reviewers if "/" not in name}
        return gaps + [
            Gap(f"The reviewer {name} cannot write, so their approval will not count.", False)
            for name in sorted(people - self.writers(0, people))
        ]

    def find_pull(self, branch: str) -> Pull | None:
        query = {"head": f"{self.address.owner}:{branch}", "state": "all", **FULL_PAGES}
        pulls = map(self.read_pull, self.api.pages("/pulls", query))
        own = [pull for pull in pulls if pull.branch == branch and not pull.from_fork]
        best = max(own, key=lambda pull: (pull.state is PullState.OPEN, pull.number), default=None)
        return best and self.pull(best.number)  # A list does not say what is mergeable.

    def create_pull(self, fields: Json, draft: bool) -> Json:
        """Opens a pull request. If the repository's plan has no drafts, it is an ordinary one."""
        title = bounded(fields["title"], MAX_TITLE)
        fields = fields | {"title": title, "draft": draft}
        reply = self.api.send("POST", "/pulls", fields, allow=[422] if draft else [])
        if reply.ok:
            return dict(reply.json())
        if "draft pull requests are not supported" in reply.message.lower():
            return self.create_pull(fields, draft=False)
        raise refusal(reply, "Opening the pull request")

    def make_draft(self, number: int) -> Pull:
        data = self.api.get(f"/pulls/{number}")
        if data.get("draft"):
            return self.read_pull(data)
        self._graphql(graphql.MAKE_DRAFT, {"id": data["node_id"]}, f"Making #{number} a draft")
        return self.pull(number)

    def reviews(self, number: int) -> list[Review]:
        listed = self.api.pages(f"/pulls/{number}/reviews", FULL_PAGES)
        submitted = [review for review in listed if review["state"] in VERDICTS]
        # A review gets its id and its place in the list when it is begun.
        submitted.sort(key=lambda review: review["submitted_at"])
        authors = {review["user"]["login"] for review in submitted if review["user"]}
        writers = self.writers(number, authors)
        return [
            Review(
                id=review["id"],
                author=review["user"]["login"] if review["user"] else "ghost",
                can_write=bool(review["user"]) and review["user"]["login"] in writers,
                verdict=VERDICTS[review["state"]],
                head=review["commit_id"],
                body=review["body"] or "",
                by_app=bool(review["user"]) and is_app(review["user"]["login"]),
            )
            for review in submitted
        ]

    def threads(self, number: int) -> list[Thread]:
        return threads.read_threads(
            partial(self.about, number=number), partial(self.writers, number)
        )

    def reply(self, number: int, thread: Thread, text: str) -> None:
        self._graphql(threads.REPLY, {"id": thread.id, "body": text}, f"Replying on #{number}")

    def resolve(self, number: int, thread: Thread) -> None:
        self._graphql(threads.RESOLVE, {"id": thread.id}, f"Resolving a thread of #{number}")

    def writers(self, number: int, people: set[str]) -> set[str]:
        return {login for login in people if not is_app(login) and self._can_write(login)}

    def head_at(self, pull: Pull, comment: Comment) -> str | None:
        """Reads the branch's pushes, newest first. A commit's own date says nothing of its push.

        Times are in whole seconds, so a push in the comment's own second counts as later.
        """
        pushes = self.api.pages("/activity", {"ref": f"refs/heads/{pull.branch}", **FULL_PAGES})
        earlier = (push for push in pushes if moment(push["timestamp"]) < comment.created_at)
        return next((push["after"] for push in earlier), None)

    def _can_write(self, login: str) -> bool:
        """Asks for a user's permission. `author_association` also covers those who only read."""
        reply = self.api.send("GET", f"/collaborators/{segment(login)}/permission", allow=[404])
        return reply.ok and reply.json()["permission"] in ("admin", "write")

    def checks(self, head: str) -> list[CiCheck]:
        return read_checks(self.api, head)

    def hidden_checks(self, pull: Pull, required: Collection[str]) -> list[CiCheck]:
        """Stands in for other apps' check runs, which a fine-grained token cannot list.

        GitHub calls a pull request clean or unstable only once its required checks have passed. One
        that is behind is judged again after its rebase.
        """
        is_judged = pull.merge_state not in (MergeState.UNKNOWN, MergeState.BLOCKED)
        if not is_judged or not hides_check_runs(self.api, pull.head):
            return []
        seen = self.checks(pull.head)
        unseen = sorted({*required} - {check.name for check in seen})
        hidden = [CiCheck(name=name, state=CiState.PASSED, skipped=True) for name in unseen]
        if pull.merge_state is MergeState.UNSTABLE and all(c.state is CiState.PASSED for c in seen):
            hidden.append(CiCheck(name="a check that the token cannot read", state=CiState.PENDING))
        return hidden

    def required_checks(self, base: str) -> list[str]:
        """Reads the rulesets and the branch's summary. Only administrators see its protection."""
        branch = self.api.send("GET", f"/branches/{segment(base)}", allow=[404])
        protection = branch.json().get("protection", {}) if branch.ok else {}
        classic = protection.get("required_status_checks", {})
        is_off = classic.get("enforcement_level") == "off"
        names = set([] if is_off else classic.get("contexts", []))
        for rule in self._rules(base, "required_status_checks"):
            names.update(check["context"] for check in rule["required_status_checks"])
        return sorted(names)

    def required_approvals(self, base: str) -> int:
        rules = self._rules(base, "pull_request")
        return int(max((rule["required_approving_review_count"] for rule in rules), default=0))

    def _rules(self, base: str, kind: str) -> list[Json]:
        """Returns the parameters of the branch's rules of one kind.

        A plan without rulesets answers 403, and a server from before them 404.
        """
        path, refusals = f"/rules/branches/{segment(base)}", [403, 404]

        def has_rulesets() -> bool:
            return self.api.send("GET", path, query=FULL_PAGES, allow=refusals).ok

        if not self.api.remembered("has rulesets", SETTINGS_LAST, has_rulesets):
            return []
        rules = self.api.pages(path, FULL_PAGES, allow=refusals)
        return [rule.get("parameters", {}) for rule in rules if rule["type"] == kind]

    def failure_log(self, check: CiCheck) -> str | None:
        if check.id.startswith(JOB):
            return self.api.tail(f"/actions/jobs/{check.id.removeprefix(JOB)}/logs")
        if check.id.startswith(CHECK_RUN):
            output = self.api.get(f"/check-runs/{check.id.removeprefix(CHECK_RUN)}")["output"]
            return "\n".join(filter(None, [output["summary"], output["text"]]))[-LOG_TAIL:] or None
        return None

    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Re-runs each workflow run once. GitHub refuses one that is still going, or too old."""
        by_run = defaultdict(list)
        for check in checks:
            if run := self._workflow_run(head, check):
                by_run[run].append(check.name)
        started = []
        for run, names in by_run.items():
            if self.api.send("POST", f"/actions/runs/{run}/rerun-failed-jobs", allow=[403]).ok:
                started += names
        return started

    def _workflow_run(self, head: str, check: CiCheck) -> int | None:
        """Returns the id of a check's run. One made through the API, as by a reporter, has none."""
        if not check.id.startswith(JOB):
            return None
        job = self.api.send("GET", f"/actions/jobs/{check.id.removeprefix(JOB)}", allow=[404])
        return job.json()["run_id"] if job.ok and job.json()["head_sha"] == head else None

    def merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        """Merges only with GitHub's leave, since the route itself lets an administrator past."""
        if not _merged_at(pull := self._judged(number), head):
            _require_leave(pull, head)
            return self._merge(number, head, method)
        return pull

    def _judged(self, number: int) -> Pull:
        for pause in (0, *JUDGING_PAUSES):
            time.sleep(pause)
            pull = self.pull(number)
            if pull.state is not PullState.OPEN or pull.merge_state is not MergeState.UNKNOWN:
                break
        return pull

    def _merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        fields = {"sha": head, "merge_method": method.value}
        try:
            reply = self.api.send("PUT", f"/pulls/{number}/merge", fields, allow=[405, 409, 422])
        except AttemptError as error:
            lost = error.kind is ErrorKind.FORGE_UNAVAILABLE
            if lost and _merged_at(pull := self.pull(number), head):
                return pull
            raise
        if _merged_at(pull := self.pull(number), head):
            return pull
        _require_leave(pull, head)
        # GitHub answers 405 both for what waiting cures and for what it does not.
        said = reply.message.lower()
        kind = ErrorKind.MERGE_NOT_READY if BASE_MOVED in said else ErrorKind.MERGE_BLOCKED
        if reply.status == 422 or any(words in said for words in LASTING_REFUSALS):
            kind = ErrorKind.MERGE_REFUSED
        raise AttemptError(kind, f"Merging #{number}: {reply.message}")

    def reopen_on_next_base(self, pull: Pull, below: Pull) -> bool:
        """Restores the deleted base for a moment, since GitHub reopens nothing without it.

        Only its web page and its automatic deletion move pull requests on. Any other way of
        deleting their base closes them.
        """
        found = self.about(graphql.LAST_CLOSING, number=pull.number)
        events = [node["__typename"] for node in found["pullRequest"]["timelineItems"]["nodes"]]
        if events != ["BaseRefDeletedEvent", "ClosedEvent"]:
            return False
        ref = f"refs/heads/{pull.base}"
        restored = self.api.send("POST", "/git/refs", {"ref": ref, "sha": below.head}, allow=[422])
        self.api.send("PATCH", f"/pulls/{pull.number}", {"state": "open"})
        self.update_pull(pull.number, base=below.base)
        if restored.ok:
            self.api.send("DELETE", f"/git/{quote(ref, errors='surrogateescape')}")
        return True

    def has_merge_queue(self, base: str) -> bool:
        def ask() -> bool:
            found = self.about(graphql.MERGE_QUEUE, base=base)
            return bool(found and found["mergeQueue"])

        return self.api.remembered(f"merge queue of {base}", SETTINGS_LAST, ask)

    def queue_place(self, number: int) -> QueuePlace | None:
        found = self.about(graphql.QUEUE_PLACE, number=number)
        if not found or not (pull := found["pullRequest"])["isMergeQueueEnabled"]:
            return None
        reasons = (removal["reason"] for removal in pull["timelineItems"]["nodes"])
        return QueuePlace(pull["isInMergeQueue"], next(reasons, None))

    def enqueue(self, number: int, head: str) -> None:
        variables: dict[str, object] = {"id": self._node(number), "head": head}
        self._graphql(graphql.ENQUEUE, variables, f"Queueing #{number}", ErrorKind.MERGE_BLOCKED)

    def dequeue(self, number: int) -> None:
        self._graphql(graphql.DEQUEUE, {"id": self._node(number)}, f"Dequeueing #{number}")

    def _node(self, number: int) -> str:
        return str(self.api.get(f"/pulls/{number}")["node_id"])

    def own_login(self) -> str | None:
        """Returns the login that we act under. Unlike `/user`, this also answers an app."""
        data = self._graphql("query { viewer { login } }", {}, "Reading our own login")
        return str(data["viewer"]["login"]) if data else None

    def about(self, query: str, **variables: object) -> Any:
        """Returns what a query finds under the repository, or None if the server is too old."""
        variables |= {"owner": self.address.owner, "name": self.address.name}
        data = self._graphql(query, variables, f"Reading {self.address.full_name}")
        return data and data["repository"]


def _merged_at(pull: Pull, head: str) -> bool:
    return pull.state is PullState.MERGED and pull.head == head


def _require_leave(pull: Pull, head: str) -> None:
    """Raises unless GitHub itself says that this head may be merged."""
    name = f"#{pull.number}"
    if pull.head != head:
        raise AttemptError(ErrorKind.HEAD_MOVED, f"{name} is at {pull.head}, not {head}.")
    if pull.state is not PullState.OPEN or pull.draft:
        raise AttemptError(ErrorKind.MERGE_REFUSED, f"{name} is closed, or a draft.")
    if pull.mergeable is False:
        raise Conflicts(pull)
    if kind := REFUSING_STATES.get(pull.merge_state):
        message = f"GitHub gives the state of {name} against {pull.base} as {pull.merge_state}."
        raise AttemptError(kind, message)
