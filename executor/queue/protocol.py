"""What every queue does. One conformance suite holds each implementation to it."""

from collections.abc import Sequence
from typing import Protocol

from executor.model.exchange import Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord


class QueueError(Exception):
    """The queue cannot be reached or written just now. Trying again may work."""


class Queue(Protocol):
    """Every change is durable when its method returns. Bad input raises `InputError`."""

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        """Queue all or none. A key that is already known gives that job's id."""

    def exchange(self, request: Request) -> Reply:
        """Take a host's reports and heartbeats, and give it claims."""

    def get(self, job_id: int) -> JobRecord: ...

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]: ...

    def jobs(self, *, state: JobState | None = None, limit: int | None = None) -> list[JobRecord]:
        """The newest `limit` jobs, oldest first."""

    def counts(self) -> dict[JobState, int]: ...

    def cancel(self, job_ids: Sequence[int]) -> None:
        """End queued and parked jobs, and ask running ones to stop. Ended jobs stay as they are."""

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        """Queue failed, cancelled or parked jobs again, each with all its attempts."""

    def doorbell(self) -> int:
        """A non-blocking descriptor that turns readable when an exchange may bring news.

        The caller reads it empty before that exchange.
        """

    def close(self) -> None: ...
