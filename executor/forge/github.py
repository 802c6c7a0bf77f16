"""GitHub and GitHub Enterprise, through the REST API."""

import functools
from collections import defaultdict
from urllib.parse import urlsplit

from executor.config.home import Home
from executor.config.settings import MergeMethod, RepoSettings
from executor.forge.address import locate
from executor.forge.github_checks import FULL_PAGES, GitHubChecks
from executor.forge.http import Api, refusal, segment
from executor.forge.protocol import Forge
from executor.forge.rest import Json, RestForge, reads_replies
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.pull import Pull, PullState, Review, ReviewComment, ReviewVerdict

HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
MAX_TITLE = 256
VERDICTS = {verdict.upper(): verdict for verdict in ReviewVerdict}
LASTING_REFUSALS = ("not allowed", "merge queue", "can't be rebased")


def connect(repo: RepoSettings, home: Home) -> Forge:
    address = locate(repo)
    root = f"{api_root(address.site)}/repos/{segment(address.owner)}/{segment(address.name)}"
    return GitHub(Api(root, repo.forge_token_file or "", home, HEADERS), address)


def api_root(site: str) -> str:
    host = urlsplit(site).netloc
    if host == "github.com" or host.endswith(".github.com"):
        return "https://api.github.com"
    if host.endswith(".ghe.com"):
        return f"https://api.{host.removeprefix('api.')}"
    return f"{site}/api/v3"


class GitHub(GitHubChecks, RestForge):
    def may_push(self, repository: Json) -> bool:
        """An app's token has no role: it is shown none, not even the reading that it just did."""
        role = repository.get("permissions", {})
        return bool(role.get("push") or not role.get("pull"))

    @reads_replies
    def find_pull(self, branch: str) -> Pull | None:
        query = {"head": f"{self.address.owner}:{branch}", "state": "all", **FULL_PAGES}
        pulls = map(self.read_pull, self.api.pages("/pulls", query))
        own = [pull for pull in pulls if pull.branch == branch and not pull.from_fork]
        best = max(own, key=lambda pull: (pull.state is PullState.OPEN, pull.number), default=None)
        return best and self.pull(best.number)  # A list does not say what is mergeable.

    def create_pull(self, fields: Json, draft: bool) -> Json:
        """Where the repository's plan has no drafts, the pull request is an ordinary one."""
        title = bounded(fields["title"], MAX_TITLE)
        fields = fields | {"title": title, "draft": draft}
        reply = self.api.send("POST", "/pulls", fields, allow=[422] if draft else [])
        if reply.ok:
            return dict(reply.json())
        if "draft pull requests are not supported" in reply.message.lower():
            return self.create_pull(fields, draft=False)
        raise refusal(reply, "Opening the pull request")

    @reads_replies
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
        """`author_association` would not do: a member or collaborator may be only a reader."""
        reply = self.api.send("GET", f"/collaborators/{segment(login)}/permission", allow=[404])
        return reply.ok and reply.json()["permission"] in ("admin", "write")

    @reads_replies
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
    """GitHub answers 405 both for what waiting cures and for what it does not."""
    return (
        pull["state"] == "closed"
        or bool(pull.get("draft"))
        or pull["mergeable_state"] in ("dirty", "behind")
        or any(words in message.lower() for words in LASTING_REFUSALS)
    )
