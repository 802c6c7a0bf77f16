"""This module defines what every forge does. One conformance suite holds each to it."""

from typing import Protocol

from executor.config.settings import MergeMethod
from executor.model.pull import CiCheck, Issue, Pull, Review


class Forge(Protocol):
    """Acts on one repository. Every call is bounded in time, and raises only `AttemptError`.

    That is FORGE_UNAVAILABLE where trying again may work, FORGE_RATE_LIMITED with `retry_in`,
    FORGE_REFUSED for the token or the request, and NOT_FOUND for a number that does not exist.
    """

    def check_access(self) -> None:
        """Raises unless the token can read the repository and push to it."""

    def issue(self, number: int) -> Issue:
        """Returns the issue with this number."""

    def pull(self, number: int) -> Pull:
        """Returns the pull request with this number."""

    def find_pull(self, branch: str) -> Pull | None:
        """Returns the open pull request of this repository's branch, else its latest closed one."""

    def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Opens a pull request, or returns the one that is open already, as after a lost reply."""

    def update_pull(self, number: int, *, body: str | None = None, base: str | None = None) -> Pull:
        """Changes whichever of the body and the base is given."""

    def make_draft(self, number: int) -> Pull:
        """Turns an open pull request into a draft. By default it is left as it is."""
        return self.pull(number)

    def reviews(self, number: int) -> list[Review]:
        """Returns the reviews, oldest first, without dismissed and unsubmitted ones."""

    def checks(self, head: str) -> list[CiCheck]:
        """Returns the latest result under each name for this commit."""

    def required_checks(self, base: str) -> list[str]:
        """Returns the checks that protect a branch, as names or, on some forges, shell patterns."""

    def failure_log(self, check: CiCheck) -> str | None:
        """Returns the end of the log of a check's job, where the forge has one."""

    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Starts failed checks again, and returns the names of those that it could start."""

    def merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        """Merges a pull request and returns it. Raises HEAD_MOVED unless its head is `head`.

        Raises MERGE_NOT_READY where the forge may yet allow it, and MERGE_REFUSED where it will
        not.
        """
