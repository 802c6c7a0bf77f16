"""What every forge does. One conformance suite holds each to it."""

from typing import Protocol

from executor.config.settings import MergeMethod
from executor.model.pull import CiCheck, Issue, Pull, Review


class Forge(Protocol):
    """Bound to one repository. Every call is bounded in time, and raises only `AttemptError`.

    That is FORGE_UNAVAILABLE where trying again may work, FORGE_RATE_LIMITED with `retry_in`,
    FORGE_REFUSED for the token or the request, and NOT_FOUND for a number that does not exist.
    """

    def check_access(self) -> None:
        """Raises unless the token can read the repository and push to it."""

    def issue(self, number: int) -> Issue: ...

    def pull(self, number: int) -> Pull: ...

    def find_pull(self, branch: str) -> Pull | None:
        """The open one from this repository's own branch, or else its latest closed one."""

    def open_pull(self, *, branch: str, base: str, title: str, body: str, draft: bool) -> Pull:
        """Where one is open already, as after a reply that was lost, that one is given."""

    def update_pull(
        self, number: int, *, body: str | None = None, base: str | None = None
    ) -> Pull: ...

    def reviews(self, number: int) -> list[Review]:
        """Oldest first, without dismissed and unsubmitted ones."""

    def checks(self, head: str) -> list[CiCheck]: ...

    def required_checks(self, base: str) -> list[str]:
        """Names, or shell patterns where the forge allows those. Empty with no protection."""

    def failure_log(self, check: CiCheck) -> str | None:
        """The end of its job's log, where the forge has one."""

    def rerun(self, head: str, checks: list[CiCheck]) -> list[str]:
        """Start failed checks again. Gives the names of those that this forge could start."""

    def merge(self, number: int, head: str, method: MergeMethod) -> Pull:
        """Only if the head is still `head`, else HEAD_MOVED. Gives the merged pull request.

        MERGE_NOT_READY where the forge may yet allow it, MERGE_REFUSED where it will not.
        """
