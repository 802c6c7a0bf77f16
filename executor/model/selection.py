"""This module names groups of jobs: those of a repository, of a batch or of a schedule."""

from typing import Any

from msgspec import Struct

from executor.model.job import JobState
from executor.model.outcome import JobRecord


class JobFilter(Struct, frozen=True, kw_only=True):
    """Narrows a reading of the queue. `config.submissions.job_filter` makes one."""

    repo: str | None = None  # As the user wrote it, since a server's settings may know the name.
    repo_identity: str | None = None  # What the queue compares.
    batch: str | None = None


EVERY_JOB = JobFilter()


class BatchRecord(Struct, frozen=True, kw_only=True):
    """Counts a batch's jobs, with the follow-ups that they have queued."""

    name: str
    submitted_at: float  # Of its newest job.
    jobs: dict[JobState, int]
    no_change: int = 0  # How many of those that succeeded had nothing to change.

    @property
    def results(self) -> dict[str, int]:
        """Returns the counts with "no change" told apart, as the batch's table has it."""
        changed = self.jobs.get(JobState.SUCCEEDED, 0) - self.no_change
        counts = {str(state): count for state, count in self.jobs.items()}
        return counts | {"succeeded": changed, "no change": self.no_change}


class ScheduleRecord(Struct, frozen=True, kw_only=True):
    """Holds a schedule of the settings, with what the queue knows of its runs."""

    name: str
    cron: str
    timezone: str
    job: dict[str, Any]  # As it was written.
    batch: str  # All its runs are in it.
    active: bool  # A supervisor or server has read it as it now stands.
    next_run: float  # In seconds since the epoch. It is past while a missed time is still owed.
    last_run: JobRecord | None
    skipped: int  # How often it has been due since, while a run had not ended.
    problem: str | None  # Why its job cannot be queued.
