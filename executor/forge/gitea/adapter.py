"""This module speaks to Gitea, with a token that may write but is no administrator's."""

import itertools
import json
import re
import time
from collections.abc import Collection, Iterator
from urllib.parse import quote, urljoin, urlsplit

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge.access import Trial, missing_rights, opening_a_pull, switched_off
from executor.forge.address import Address, locate, segment
from executor.forge.api import MAX_PAGES, Api
from executor.forge.gitea.threads import as_reply, as_threads
from executor.forge.gitea.writers import unseen_writers, writers_among
from executor.forge.protocol import Comment, Conflicts, Gap
from executor.forge.reply import Reply
from executor.forge.rest import Json, RestForge, moment
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import (
    CiCheck,
    CiState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    Thread,
)
from executor.model.records import replace
from executor.process.clock import now

PAGE = 50  # The most that Gitea gives by default.
VERDICTS = {
    "APPROVED": ReviewVerdict.APPROVED,
    "REQUEST_CHANGES": ReviewVerdict.CHANGES_REQUESTED,
    "COMMENT": ReviewVerdict.COMMENTED,
}
DRAFT_PREFIX = "WIP: "
CHECKING_TIME = 5.0
MERGE_PAUSES = (0.25, 0.5, 1.0, 1.5, 2.0)  # Longer in all than CHECKING_TIME.
CLOSED_PULLS_SEARCHED = 250  # Gitea cannot filter by branch, and the list may be years long.
MERGE_REFUSALS = (404, 405, 409, 422, 500)  # The first is also for one that is closed.
STATES = {"pending": CiState.PENDING, "success": CiState.PASSED, "skipped": CiState.PASSED}
# Gitea tells its refusals apart only in words.
CHECKING = "try again later"
BEHIND = "behind the base"
RULES_NOT_MET = re.compile("status checks|approvals|review|dependenc", re.IGNORECASE)
CANCELLED = "Has been cancelled"
RUN = re.compile(r"/actions/runs/\d+(?=/)")
SWITCHES = {
    "merge": "allow_merge_commits",
    "squash": "allow_squash_merge",
    "rebase": "allow_rebase",
}
ACTIONS_USER = -2  # The id under which workflows act.


def connect(repo: RepoSettings, home: Home) -> "Gitea":
    """Returns the repository's forge, without making a request."""
    address = locate(repo)
    root = f"{address.site}/api/v1/repos/{address.path}"
    return Gitea(Api(root, repo.forge_token_file or "", home), address)


class Gitea(RestForge):
    """Implements `Forge` for Gitea."""

    def __init__(self, api: Api, address: Address) -> None:
        super().__init__(api, address)
        self._unmergeable_since: dict[tuple[str, str], float] = {}

    def gaps(self, repo: RepoSettings) -> list[Gap]:
        repository = self.api.get("")
        if not repository["has_pull_requests"]:
            return [Gap("Pull requests are switched off. Switch them on in the forge's settings.")]
        base = repository["default_branch"]
        trials = [
            opening_a_pull("write:repository", base),
            Trial("read:issue", "read tickets and `/executor merge`", "/issues", {"limit": 1}),
        ]
        if repo.labels:
            trials.append(Trial("write:issue", "add labels", "/issues/0/labels", body={}))
        allowed = [method for method, switch in SWITCHES.items() if repository[switch]]
        gaps = [*missing_rights(self.api, trials), *switched_off(repo.merge_method, allowed, base)]
        if not self._protection(base).get("user_can_merge", True):
            gaps.append(Gap(f"The token's user may not merge into {base}. Add it to that rule."))
        if repo.labels:
            labels = self.api.pages("/labels", {"limit": PAGE}, allow=[403])
            gaps += (
                Gap(f"The repository has no label {name}. Gitea does not make one.", False)
                for name in sorted({*repo.labels} - {label["name"] for label in labels})
            )
        return gaps + unseen_writers(self.api, self.address, repository)

    def read_pull(self, data: Json) -> Pull:
        pull = super().read_pull(data)
        return replace(
            pull,
            title=pull.title.removeprefix(DRAFT_PREFIX) if pull.draft else pull.title,
            branch=data["head"]["label"] or pull.branch,  # `ref` changes when it is deleted.
            mergeable=pull.mergeable or None,
        )

    def pull(self, number: int) -> Pull:
        """Returns a pull request, working out whether it really conflicts.

        Gitea's `mergeable` is false for a conflict, for any draft, and while it is still checking.
        So that means a conflict only where the base has moved on, and only if it lasts.
        """
        data = self.api.get(f"/pulls/{number}")
        pull, base_head = self.read_pull(data), data["base"]["sha"]
        if pull.mergeable or pull.draft or pull.state is not PullState.OPEN:
            return pull
        since = self._unmergeable_since.setdefault((pull.head, base_head), now())
        conflicts = data["merge_base"] != base_head and now() - since >= CHECKING_TIME
        return replace(pull, mergeable=False) if conflicts else pull

    def find_pull(self, branch: str) -> Pull | None:
        closed = itertools.islice(self._pulls("closed"), CLOSED_PULLS_SEARCHED)
        pulls = itertools.chain(self._pulls("open"), closed)
        return next((pull for pull in pulls if pull.branch == branch and not pull.from_fork), None)

    def create_pull(self, fields: Json, draft: bool) -> Json:
        title = DRAFT_PREFIX + fields["title"] if draft else fields["title"]
        return dict(self.api.send("POST", "/pulls", fields | {"title": title}).json())

    def make_draft(self, number: int) -> Pull:
        """Puts the prefix before the title, which is all that makes a draft on Gitea."""
        if (pull := self.pull(number)).draft:
            return pull
        fields = {"title": DRAFT_PREFIX + pull.title}
        return self.read_pull(self.api.send("PATCH", f"/pulls/{number}", fields).json())

    def reviews(self, number: int) -> list[Review]:
        path = f"/pulls/{number}/reviews"
        entries = [entry for entry in _all_pages(self.api, path) if entry["user"]]
        given = [entry for entry in entries if entry["state"] in VERDICTS]
        writers = self._writers(set(map(_author, given)), entries)
        return [
            Review(
                id=entry["id"],
                author=_author(entry),
                can_write=_author(entry) in writers,
                verdict=_verdict(entry),
                head=entry["commit_id"] or None,
                body=entry["body"],
                by_app=entry["user"]["id"] == ACTIONS_USER,
            )
            for entry in given
        ]

    def threads(self, number: int) -> list[Thread]:
        reviews, comments = self.reviews_and_comments(number)
        return as_threads(comments, self._writers(set(map(_author, comments)), reviews))

    def reviews_and_comments(self, number: int) -> tuple[list[Json], list[Json]]:
        """Returns a pull request's reviews, and the comments on lines of the submitted ones."""
        path = f"/pulls/{number}/reviews"
        reviews = _all_pages(self.api, path)
        comments = [
            comment
            for review in reviews
            if review["state"] in VERDICTS and review["comments_count"]
            for comment in self.api.get(f"{path}/{review['id']}/comments")
            if comment["user"]
        ]
        return reviews, comments

    def reply(self, number: int, thread: Thread, text: str) -> None:
        self.api.send("POST", f"/pulls/{number}/reviews", as_reply(thread, text))

    def resolve(self, number: int, thread: Thread) -> None:
        """Resolves a thread where Gitea has a route for that. Version 1.25 has none."""
        self.api.send("POST", f"/pulls/comments/{thread.id}/resolve", allow=(404, 405))

    def writers(self, number: int, people: set[str]) -> set[str]:
        """Counts official reviews too. An issue has none, and is answered with 404."""
        return self._writers(people, _all_pages(self.api, f"/pulls/{number}/reviews", [404]))

    def _writers(self, people: set[str], reviews: list[Json]) -> set[str]:
        official = {_author(entry) for entry in reviews if entry["user"] and entry["official"]}
        return writers_among(self.api, self.address, people, official)

    def head_at(self, pull: Pull, comment: Comment) -> str | None:
        """Reads the timeline up to the comment. Each push is on it, with its newest commit last."""
        head, path = None, f"/issues/{pull.number}/timeline"
        for page in range(1, MAX_PAGES):
            for event in self.api.get(path, {"page": page, "limit": PAGE}) or []:
                if event["id"] >= comment.id:
                    return head
                if event["type"] == "pull_push":
                    head = (json.loads(event["body"])["commit_ids"] or [head])[-1]
        return None

    def checks(self, head: str) -> list[CiCheck]:
        """Reads the history of statuses. The combined status shifts its pages as one is posted."""
        query = {"limit": str(PAGE), "sort": "leastindex"}
        history = self.api.pages(f"/commits/{segment(head)}/statuses", query)
        latest = {status["context"]: status for status in sorted(history, key=lambda s: s["id"])}
        checks = [self._check(head, status) for status in latest.values()]
        going = {check.run for check in checks if check.run and check.state is CiState.PENDING}
        return [replace(check, run_is_going=check.run in going) for check in checks]

    def required_checks(self, base: str) -> list[str]:
        branch = self._protection(base)
        is_on = branch.get("enable_status_check")
        return list(branch["status_check_contexts"] or []) if is_on else []

    def required_approvals(self, base: str) -> int:
        return int(self._protection(base).get("required_approvals", 0))

    def _protection(self, base: str) -> Json:
        """Reads the branch, which shows its protection. Only administrators may read the rules."""
        path = f"/branches/{quote(base, errors='surrogateescape')}"
        reply = self.api.send("GET", path, allow=[404])
        return dict(reply.json()) if reply.ok else {}

    def failure_log(self, check: CiCheck) -> str | None:
        """Finds a status's job through the list of runs, which only an owner may read."""
        page = urlsplit(check.url or "").path
        if "/actions/runs/" not in page:
            return None
        query = {"head_sha": check.id.partition("/")[0], "limit": str(PAGE)}
        for run in self.api.pages("/actions/runs", query, key="workflow_runs", allow=(403, 404)):
            for job in self.api.pages(f"/actions/runs/{run['id']}/jobs", key="jobs"):
                if urlsplit(job["html_url"]).path == page:
                    return self.api.tail(f"/actions/jobs/{job['id']}/logs")
        return None

    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Starts nothing, since Gitea 1.25 re-runs a job only from its web page."""
        return []

    def merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        """Asks for a plain merge. Without `force_merge`, the rules bind administrators too."""
        wanted = {"Do": method.value, "head_commit_id": head}
        for pause in (0, *MERGE_PAUSES):
            time.sleep(pause)
            reply = self.api.send("POST", f"/pulls/{number}/merge", wanted, allow=MERGE_REFUSALS)
            pull = self.pull(number)
            if pull.head != head or pull.mergeable is False or CHECKING not in reply.message:
                break
        if pull.state is PullState.MERGED and (reply.ok or pull.head == head):
            return pull
        if pull.head != head:
            message = f"#{number} is at {pull.head[:12]}, not at {head[:12]}."
            raise AttemptError(ErrorKind.HEAD_MOVED, message)
        raise _merge_refusal(pull, reply)

    def _pulls(self, state: str) -> Iterator[Pull]:
        """Yields the pull requests in this state, newest first."""
        return map(self.read_pull, self.api.pages("/pulls", {"state": state, "limit": PAGE}))

    def _check(self, head: str, status: Json) -> CiCheck:
        url = status["target_url"]
        return CiCheck(
            name=status["context"],
            state=STATES.get(status["status"], CiState.FAILED),
            id=f"{head}/{status['id']}",  # Gitea numbers the statuses of each commit from 1.
            url=urljoin(self.address.site, url) if url.startswith("/") else url or None,
            description=status["description"],
            skipped=status["status"] == "skipped",
            cancelled=status["description"] == CANCELLED,
            ended_at=moment(status["created_at"]),
            run=run[0] if (run := RUN.search(url)) else "",
        )


def _merge_refusal(pull: Pull, reply: Reply) -> AttemptError:
    if pull.mergeable is False:
        return Conflicts(pull)
    base_moved = reply.status == 409 and "out of date" in reply.message
    if reply.status == 500:
        kind = ErrorKind.FORGE_UNAVAILABLE
    elif pull.state is not PullState.OPEN:
        kind = ErrorKind.MERGE_REFUSED
    elif reply.ok or base_moved or CHECKING in reply.message:
        kind = ErrorKind.MERGE_NOT_READY
    elif BEHIND in reply.message:
        kind = ErrorKind.MERGE_BEHIND
    elif RULES_NOT_MET.search(reply.message):
        kind = ErrorKind.MERGE_BLOCKED
    else:
        kind = ErrorKind.MERGE_REFUSED
    return AttemptError(kind, f"Gitea did not merge #{pull.number}: {reply.message}")


def _verdict(entry: Json) -> ReviewVerdict:
    return ReviewVerdict.DISMISSED if entry["dismissed"] else VERDICTS[entry["state"]]


def _author(entry: Json) -> str:
    return str(entry["user"]["login"])


def _all_pages(api: Api, path: str, allow: Collection[int] = ()) -> list[Json]:
    """Reads all reviews. The list has no links, and its total counts hidden, unsubmitted ones."""
    entries: list[Json] = []
    for page in range(1, MAX_PAGES):
        reply = api.send("GET", path, query={"page": page, "limit": PAGE}, allow=allow)
        more = (reply.ok and reply.json()) or []
        entries += more
        if not more or str(len(entries)) == reply.headers.get("x-total-count"):
            return entries
    raise AttemptError(ErrorKind.FORGE_UNAVAILABLE, f"The forge's list {path} has no end.")
