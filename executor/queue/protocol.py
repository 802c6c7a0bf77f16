"""What every queue does. One conformance suite holds each implementation to it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals

JobStamp = tuple[int, int]  # A job's id and the second of its submission. Ids alone recur.


class Fate(StrEnum):
    KNOWN = "known"
    FORGOTTEN = "forgotten"
    FOREIGN = "foreign"  # Another queue's, such as one that this one replaced.


class QueueError(Exception):
    """The queue cannot be reached or written just now. Trying again may work."""


class TokenRefused(InputError):
    """The server does not know the token, or its role does not allow this."""


class Queue(Protocol):
    """Every change is durable when its method returns. Bad input raises `InputError`."""

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        """Queue all or none. A key that is already known gives that job's id."""

    def exchange(self, request: Request) -> Reply:
        """Take a host's reports and heartbeats, and give it claims."""

    def get(self, job_id: int) -> JobRecord: ...

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]: ...

    def jobs(
        self,
        *,
        state: JobState | None = None,
        limit: int | None = None,
        since: float | None = None,
        before_id: int | None = None,
    ) -> list[JobRecord]:
        """The newest `limit` jobs, oldest first.

        `since`, in seconds of the epoch, leaves out those that had by then succeeded, failed or
        been cancelled. `before_id` gives the next page.
        """

    def totals(self, since: float) -> Totals:
        """Of all the jobs that `jobs` would give for this `since`."""

    def diff(self, job_id: int) -> str | None:
        """The job's latest work as a patch, which `model.work.is_cut` may find to be cut."""

    def counts(self) -> dict[JobState, int]: ...

    def cancel(self, job_ids: Sequence[int]) -> None:
        """End queued and parked jobs, and ask running ones to stop. Ended jobs stay as they are."""

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        """Queue failed, cancelled or parked jobs again, each with all its attempts."""

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        """Withhold these jobs' pull requests, or release them."""

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        """The next part of an attempt's log. Empty at its present end, or where there is none."""

    def hosts(self) -> list[HostRecord]: ...

    def drain(self, host: str) -> None:
        """Ask the supervisor of the host with this name or id to drain, as `stop` does there."""

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        """The next ids above `after` of jobs that ended `age` seconds ago and that nothing needs.

        Never a parked job, one with unpublished work, or one that another may yet wait for.
        """

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        """Delete those that are still expired, and give their ids."""

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        """What became of the jobs that a host still has files of."""

    def unpublished(self) -> list[int]:
        """The failed, cancelled and parked jobs with a checkpoint that nothing has published."""

    def discard(self, job_ids: Sequence[int]) -> None:
        """Give up ended jobs' checkpoints. A retry or a `resume` then starts from the remote."""

    def doorbell(self) -> int:
        """A non-blocking descriptor that turns readable when an exchange may bring news.

        The caller reads it empty before that exchange.
        """

    def close(self) -> None: ...
