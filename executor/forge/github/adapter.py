"""This module speaks to GitHub and GitHub Enterprise, through REST wherever that can do it."""

import functools
from collections import defaultdict
from operator import itemgetter
from urllib.parse import urlsplit

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge.address import locate
from executor.forge.api import LOG_TAIL, Api, refusal, segment
from executor.forge.rest import Json, RestForge
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.pull import (
    CiCheck,
    CiState,
    Pull,
    PullState,
    Review,
    ReviewComment,
    ReviewVerdict,
)

FULL_PAGES: dict[str, str | int] = {"per_page": 100}
PASSING = ("success", "neutral", "skipped")
STATUS_STATES = {"success": CiState.PASSED, "pending": CiState.PENDING}
BEST_FIRST = (CiState.PASSED, CiState.PENDING, CiState.FAILED)

# How a check's id starts. A job of Actions has the same number as its check run.
JOB, CHECK_RUN, STATUS = "job/", "check/", "status/"

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
MAX_TITLE = 256
VERDICTS = {verdict.upper(): verdict for verdict in ReviewVerdict}
LASTING_REFUSALS = ("not allowed", "merge queue", "can't be rebased")
MAKE_DRAFT = """mutation($id: ID!) {
  convertPullRequestToDraft(input: {pullRequestId: $id}) { pullRequest { isDraft } }
}"""


def connect(repo: RepoSettings, home: Home) -> "GitHub":
    """Returns the repository's forge, without making a request."""
    address = locate(repo)
    root = f"{api_root(address.site)}/repos/{address.path}"
    return GitHub(Api(root, repo.forge_token_file or "", home, HEADERS), address)


def api_root(site: str) -> str:
    """Returns the URL of a site's API."""
    host = urlsplit(site).netloc
    if host == "github.com" or host.endswith(".github.com"):
        return "https://api.github.com"
    if host.endswith(".ghe.com"):
        return f"https://api.{host.removeprefix('api.')}"
    return f"{site}/api/v3"


class GitHub(RestForge):
    """Implements `Forge` for GitHub."""

    def may_push(self, repository: Json) -> bool:
        """Also accepts an app's token, which has no role and is not even shown as able to read."""
        role = repository.get("permissions", {})
        return bool(role.get("push") or not role.get("pull"))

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
        """Converts it through GraphQL, since REST cannot. A refusal there has the status 200."""
        data = self.api.get(f"/pulls/{number}")
        if data.get("draft"):
            return self.read_pull(data)
        url = f"{api_root(self.address.site).removesuffix('/v3')}/graphql"
        reply = self.api.post_to(url, {"query": MAKE_DRAFT, "variables": {"id": data["node_id"]}})
        if errors := reply.json().get("errors"):
            may_pass = errors[0].get("type") == "RATE_LIMITED"
            kind = ErrorKind.FORGE_UNAVAILABLE if may_pass else ErrorKind.FORGE_REFUSED
            raise AttemptError(kind, f"Making #{number} a draft: {errors[0].get('message')}")
        return self.pull(number)

    def reviews(self, number: int) -> list[Review]:
        listed = self.api.pages(f"/pulls/{number}/reviews", FULL_PAGES)
        submitted = [review for review in listed if review["state"] in VERDICTS]
        # A review gets its id and its place in the list when it is begun.
        submitted.sort(key=lambda review: review["submitted_at"])
        comments = self._comments(number) if submitted else {}
        can_write = functools.cache(self._can_write)
        return [
            Review(
                id=review["id"],
                author=review["user"]["login"] if review["user"] else "ghost",
                can_write=bool(review["user"]) and can_write(review["user"]["login"]),
                verdict=VERDICTS[review["state"]],
                head=review["commit_id"],
                body=review["body"] or "",
                comments=comments.get(review["id"], []),
            )
            for review in submitted
        ]

    def _comments(self, number: int) -> dict[int, list[ReviewComment]]:
        by_review = defaultdict(list)
        for data in self.api.pages(f"/pulls/{number}/comments", FULL_PAGES):
            line = data.get("line") or data.get("original_line")
            comment = ReviewComment(path=data["path"], line=line, body=data["body"])
            by_review[data["pull_request_review_id"]].append(comment)
        return by_review

    def _can_write(self, login: str) -> bool:
        """Asks for a user's permission. `author_association` also covers those who only read."""
        reply = self.api.send("GET", f"/collaborators/{segment(login)}/permission", allow=[404])
        return reply.ok and reply.json()["permission"] in ("admin", "write")

    def checks(self, head: str) -> list[CiCheck]:
        """Reads both check runs and statuses. Where two share a name, the worse counts."""
        commit = f"/commits/{segment(head)}"
        runs = self.api.pages(f"{commit}/check-runs", FULL_PAGES, key="check_runs")
        statuses = self.api.pages(f"{commit}/status", FULL_PAGES, key="statuses")
        latest = {(run["name"], _suite(run)): run for run in sorted(runs, key=itemgetter("id"))}
        checks = [*map(_from_run, latest.values()), *map(_from_status, statuses)]
        checks.sort(key=lambda check: (check.name, BEST_FIRST.index(check.state)))
        return list({check.name: check for check in checks}.values())

    def required_checks(self, base: str) -> list[str]:
        """Reads the rulesets and the branch's summary. Only administrators see its protection."""
        branch = self.api.send("GET", f"/branches/{segment(base)}", allow=[404])
        protection = branch.json().get("protection", {}) if branch.ok else {}
        classic = protection.get("required_status_checks", {})
        is_off = classic.get("enforcement_level") == "off"
        names = set([] if is_off else classic.get("contexts", []))
        # A plan without rulesets answers 403, and a server from before them 404.
        rules = self.api.pages(f"/rules/branches/{segment(base)}", FULL_PAGES, allow=[403, 404])
        for rule in rules:
            if rule["type"] == "required_status_checks":
                names.update(c["context"] for c in rule["parameters"]["required_status_checks"])
        return sorted(names)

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
        fields = {"sha": head, "merge_method": method.value}
        try:
            reply = self.api.send("PUT", f"/pulls/{number}/merge", fields, allow=[405, 409, 422])
        except AttemptError as error:
            lost = error.kind is ErrorKind.FORGE_UNAVAILABLE
            if lost and _merged_at(pull := self.pull(number), head):
                return pull
            raise
        data = self.api.get(f"/pulls/{number}")
        if _merged_at(pull := self.read_pull(data), head):
            return pull
        if pull.head != head:
            raise AttemptError(ErrorKind.HEAD_MOVED, f"#{number} is at {pull.head}, not {head}.")
        lasting = reply.status == 422 or _will_not_merge(data, reply.message)
        kind = ErrorKind.MERGE_REFUSED if lasting else ErrorKind.MERGE_NOT_READY
        raise AttemptError(kind, f"Merging #{number}: {reply.message}")


def _merged_at(pull: Pull, head: str) -> bool:
    return pull.state is PullState.MERGED and pull.head == head


def _will_not_merge(pull: Json, message: str) -> bool:
    """Says whether a refusal is for good. GitHub also answers 405 for what waiting cures."""
    return (
        pull["state"] == "closed"
        or bool(pull.get("draft"))
        or pull["mergeable_state"] in ("dirty", "behind")
        or any(words in message.lower() for words in LASTING_REFUSALS)
    )


def _suite(run: Json) -> int | None:
    return (run["check_suite"] or {}).get("id")


def _from_run(run: Json) -> CiCheck:
    ended = CiState.PASSED if run["conclusion"] in PASSING else CiState.FAILED
    is_job = run["app"] and run["app"].get("slug") == "github-actions"
    return CiCheck(
        name=run["name"],
        state=ended if run["status"] == "completed" else CiState.PENDING,
        id=f"{JOB if is_job else CHECK_RUN}{run['id']}",
        url=run["html_url"],
        description=run["output"]["title"] or run["conclusion"] or "",
    )


def _from_status(status: Json) -> CiCheck:
    return CiCheck(
        name=status["context"],
        state=STATUS_STATES.get(status["state"], CiState.FAILED),
        id=f"{STATUS}{status['id']}",
        url=status["target_url"] or None,
        description=status["description"] or "",
    )
