"""This module defines what every forge does. One conformance suite holds each to it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from executor.config.settings import MergeMethod, RepoSettings
from executor.model.errors import AttemptError, ErrorKind
from executor.model.pull import CiCheck, Issue, Pull, Review, Thread

OWN_MARK = "<!-- executor -->"  # Every comment that the executor posts starts with this.


@dataclass(frozen=True)
class Gap:
    """Names a right or a setting that is missing, with its remedy."""

    text: str
    is_fault: bool = True  # Otherwise only some jobs are the worse for it.


@dataclass(frozen=True, kw_only=True)
class Comment:
    """Holds a comment in the conversation of an issue or a pull request."""

    id: int
    author: str
    body: str
    created_at: float  # Seconds since the epoch, by the forge's clock.


@dataclass(frozen=True)
class QueuePlace:
    """Says how a pull request stands with its base's merge queue."""

    is_queued: bool
    removed_for: str | None = None  # The forge's reason, the last time that it was taken out.


class Conflicts(AttemptError):
    """Says that the forge takes a pull request to conflict. It may only be slow to find out."""

    def __init__(self, pull: Pull) -> None:
        super().__init__(ErrorKind.MERGE_REFUSED, f"#{pull.number} conflicts with {pull.base}.")


class Forge(Protocol):
    """Acts on one repository. Every call is bounded in time, and raises only `AttemptError`.

    That is FORGE_UNAVAILABLE where trying again may work, FORGE_RATE_LIMITED with `retry_in`,
    FORGE_REFUSED for the token or the request, and NOT_FOUND for a number that does not exist.
    """

    def check_access(self) -> None:
        """Raises unless the token can read the repository and push to it."""

    def gaps(self, repo: RepoSettings) -> list[Gap]:
        """Tries each right and setting that a `follow` needs, and changes nothing."""
        return []

    def issue(self, number: int) -> Issue:
        """Returns the issue with this number."""

    def pull(self, number: int) -> Pull:
        """Returns the pull request with this number."""

    def open_pulls(self) -> list[Pull]:
        """Returns all open pull requests. Whether each is mergeable may be unknown."""

    def find_pull(self, branch: str) -> Pull | None:
        """Returns the open pull request of this repository's branch, else its latest closed one."""

    def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Opens a pull request, or returns the one that is open already, as after a lost reply."""

    def update_pull(self, number: int, *, body: str | None = None, base: str | None = None) -> Pull:
        """Changes whichever of the body and the base is given."""

    def close_pull(self, number: int, body: str) -> Pull:
        """Closes a pull request, and gives it a body that says why in the same step."""

    def add_labels(self, number: int, labels: list[str]) -> None:
        """Adds labels to a pull request, by name."""

    def request_review(self, number: int, reviewer: str) -> None:
        """Asks a person, or a team that is written as ORGANISATION/TEAM, for a review."""

    def make_draft(self, number: int) -> Pull:
        """Turns an open pull request into a draft. By default it is left as it is."""
        return self.pull(number)

    def reviews(self, number: int) -> list[Review]:
        """Returns the reviews, oldest first, without unsubmitted ones."""

    def threads(self, number: int) -> list[Thread]:
        """Returns the reviews' unresolved threads, oldest first."""

    def reply(self, number: int, thread: Thread, text: str) -> None:
        """Adds a comment to a thread."""

    def resolve(self, number: int, thread: Thread) -> None:
        """Marks a thread as resolved."""

    def comments(self, number: int) -> list[Comment]:
        """Returns the comments of the conversation, oldest first."""

    def writers(self, number: int, people: set[str]) -> set[str]:
        """Returns those who may write to the repository, among people who act on this number."""

    def head_at(self, pull: Pull, comment: Comment) -> str | None:
        """Returns the head that a comment was made on. In doubt it is an earlier one, or None."""

    def checks(self, head: str) -> list[CiCheck]:
        """Returns the latest result under each name for this commit."""

    def required_checks(self, base: str) -> list[str]:
        """Returns the checks that protect a branch, as names or, on some forges, shell patterns."""

    def hidden_checks(self, pull: Pull, required: Collection[str]) -> list[CiCheck]:
        """Stands in for checks that the token may not read, going by the forge's own verdict."""
        return []

    def required_approvals(self, base: str) -> int:
        """Returns how many approvals a branch wants, or 0 where the token cannot tell."""
        return 0

    def failure_log(self, check: CiCheck) -> str | None:
        """Returns the end of the log of a check's job, where the forge has one."""

    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Starts failed checks again, and returns the names of those that it could start."""

    def merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        """Merges a pull request and returns it. Raises HEAD_MOVED unless its head is `head`.

        It never bypasses the base's rules. It raises MERGE_BLOCKED while those are not met,
        MERGE_BEHIND where they want a rebase, MERGE_NOT_READY while the forge is still looking, and
        MERGE_REFUSED where it will not merge.
        """

    def reopen_on_next_base(self, pull: Pull, below: Pull) -> bool:
        """Reopens a pull request that was closed only because its merged base was deleted.

        Says whether it did. Most forges give such a pull request its next base by themselves.
        """
        return False

    def has_merge_queue(self, base: str) -> bool:
        """Says whether merges into a branch go through a queue. The answer may be minutes old."""
        return False

    def queue_place(self, number: int) -> QueuePlace | None:
        """Returns a pull request's place in the merge queue, or None if its base has none."""
        return None

    def enqueue(self, number: int, head: str) -> None:
        """Adds this head to the merge queue, or raises MERGE_BLOCKED."""
        raise AttemptError(ErrorKind.MERGE_REFUSED, "The forge has no merge queue.")

    def dequeue(self, number: int) -> None:
        """Takes a pull request out of the merge queue."""
        raise AttemptError(ErrorKind.MERGE_REFUSED, "The forge has no merge queue.")
