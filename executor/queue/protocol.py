"""This module states what every queue does. One conformance suite tests each implementation."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol

from executor.config.schedules import ScheduleSettings
from executor.model.errors import InputError
from executor.model.exchange import HostRecord, Reply, Request
from executor.model.job import JobState, Submission
from executor.model.outcome import JobRecord, Totals
from executor.model.selection import EVERY_JOB, BatchRecord, JobFilter, ScheduleRecord

if TYPE_CHECKING:
    from executor.model.intake import IntakeReply, IntakeRequest

JobStamp = tuple[int, int]  # A job's id and the second of its submission. Ids alone recur.


class Fate(StrEnum):
    """Says what became of a job that a host still has files of."""

    KNOWN = "known"
    FORGOTTEN = "forgotten"
    FOREIGN = "foreign"  # Another queue's, such as one that this one replaced.


class QueueError(Exception):
    """The queue cannot be reached or written just now. Trying again may work."""


class QueueRefused(QueueError):
    """The way to the queue is barred until a person mends it, as by a wrong address or password.

    A command fails at once. A supervisor keeps its jobs and goes on asking, as in an outage.
    """


class TokenRefused(InputError):
    """The server does not know the token, or its role does not allow this."""


class Queue(Protocol):
    """Keeps jobs and gives them to hosts.

    Every change is durable when its method returns. Bad input raises `InputError`.
    """

    def submit(self, submissions: Sequence[Submission]) -> list[int]:
        """Queues all the jobs or none, and returns their ids. A known key gives that job's id."""

    def rehearse(self, submissions: Sequence[Submission]) -> list[int | None]:
        """Refuses what `submit` would, and queues nothing. A known key gives that job's id."""

    def exchange(self, request: Request) -> Reply:
        """Takes a host's logs, reports and heartbeats, and gives it claims."""

    def intake(self, request: "IntakeRequest") -> "IntakeReply":
        """Takes the orders that a host has found on a tracker, each once, and tells of the rest."""

    def get(self, job_id: int) -> JobRecord: ...

    def states(self, job_ids: Sequence[int]) -> dict[int, JobState]: ...

    def jobs(
        self,
        *,
        state: JobState | None = None,
        limit: int | None = None,
        since: float | None = None,
        before_id: int | None = None,
        among: JobFilter = EVERY_JOB,
    ) -> list[JobRecord]:
        """Returns the newest `limit` jobs, oldest first.

        `since`, in seconds of the epoch, leaves out those that had by then succeeded, failed or
        been cancelled. `before_id` gives the next page.
        """

    def totals(self, since: float, among: JobFilter = EVERY_JOB) -> Totals:
        """Counts the jobs that `jobs` would return for this `since`, and sums the cost since."""

    def flagged(self, since: float, among: JobFilter = EVERY_JOB) -> list[int]:
        """Returns the jobs that have succeeded since then and yet need a person, newest first."""

    def published(self, since: float, limit: int, among: JobFilter = EVERY_JOB) -> list[int]:
        """Returns up to `limit` jobs that have published work since then, the latest first."""

    def diff(self, job_id: int, attempt: int | None = None) -> str | None:
        """Returns the latest work, or an attempt's, as a patch. `is_cut` says if it was cut."""

    def counts(self) -> dict[JobState, int]: ...

    def cancel(self, job_ids: Sequence[int]) -> None:
        """Ends queued and parked jobs, and asks running ones to stop. Ended jobs are left alone."""

    def retry(
        self, job_ids: Sequence[int], *, note: str | None = None, timeout: float | None = None
    ) -> None:
        """Queues failed, cancelled or parked jobs again, each with all its attempts.

        A job that was cancelled and is still stopping is queued once it has stopped.
        """

    def batches(self, limit: int | None) -> list[BatchRecord]:
        """Returns the `limit` batches that were last added to, oldest first."""

    def batch_states(self, name: str) -> dict[int, JobState]:
        """Returns the states of a batch's jobs and their follow-ups. Refuses an unknown name."""

    def cancel_batch(self, name: str) -> list[int]:
        """Cancels a batch's queued, running and parked jobs, and returns their ids."""

    def retry_batch(
        self, name: str, *, note: str | None = None, timeout: float | None = None
    ) -> list[int]:
        """Retries those of a batch's jobs that another try could help, and returns their ids."""

    def schedules(self, declared: Sequence[ScheduleSettings]) -> list[ScheduleRecord]:
        """Returns these schedules with their last and next runs. A server returns its own."""

    def say(self, job_id: int, text: str) -> None:
        """Leaves a message for the agent of a running or queued job."""

    def answer(self, job_id: int, text: str) -> None:
        """Answers the question that a job is parked for, and queues the job."""

    def hold(self, job_ids: Sequence[int], held: bool) -> None:
        """Withholds these jobs' pull requests, or releases them."""

    def read_log(self, job_id: int, attempt: int, offset: int) -> bytes:
        """Returns the next part of an attempt's log. It is empty at the end, or with no log."""

    def hosts(self) -> list[HostRecord]: ...

    def drain(self, host: str) -> None:
        """Asks the supervisor of the host with this name or id to drain, as `stop` does there."""

    def pause(self, host: str, paused: bool) -> None:
        """Asks a host's supervisor to pause or to resume, as `pause` and `unpause` do there."""

    def expired(self, age: float, *, after: int, limit: int) -> list[int]:
        """Returns the next ids above `after` of jobs that ended at least `age` seconds ago.

        It leaves out parked jobs, those with unpublished work, and those that another may yet wait
        for.
        """

    def forget(self, job_ids: Sequence[int], age: float) -> list[int]:
        """Deletes those of the jobs that are still expired, and returns their ids."""

    def fates(self, stamps: Sequence[JobStamp]) -> list[Fate]:
        """Says what became of each of the jobs that a host still has files of."""

    def unpublished(self) -> list[int]:
        """Returns the failed, cancelled and parked jobs whose checkpoint is not published."""

    def discard(self, job_ids: Sequence[int]) -> None:
        """Gives up ended jobs' checkpoints. A retry or a `resume` then starts from the remote."""

    def doorbell(self) -> int:
        """Returns a non-blocking descriptor that turns readable when an exchange may bring news.

        The caller reads it empty before that exchange.
        """

    def close(self) -> None: ...
