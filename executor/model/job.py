"""A job: what a user asks the queue for."""

from dataclasses import dataclass, field
from enum import StrEnum


class JobType(StrEnum):
    SMOKE = "smoke"
    COMMAND = "command"
    IMPLEMENT = "implement"
    RESUME = "resume"

    @property
    def publishes(self) -> bool:
        """Whether it works on a branch, so that its work is checkpointed, verified and pushed."""
        return self in (JobType.IMPLEMENT, JobType.RESUME)

    @property
    def repeatable(self) -> bool:
        """A command's effects lie outside git, so running it again is never free."""
        return self is not JobType.COMMAND


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PARKED = "parked"

    @property
    def ended(self) -> bool:
        """Whether nothing more happens to the job unless a person acts."""
        return self not in (JobState.QUEUED, JobState.RUNNING)


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    run: str
    timeout: float | None = None
    defer_to_ci: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """Validated whole, with its defaults filled in, before it is queued."""

    type: JobType
    repo: str | None = None  # A name from the settings, an absolute path or a URL.
    branch: str | None = None  # The queue names it after the job's id where nothing else does.
    base: str | None = None  # None is the remote's default branch.
    ticket: str | None = None
    prompt: str | None = None
    agent: str | None = None
    argv: list[str] | None = None
    env: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    timeout: float = 3600.0
    max_attempts: int = 3
    priority: int = 0  # Higher runs first.
    key: str | None = None
    after: list[int] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    expected_head: str | None = None
    recurring: str | None = None
    scope: str | None = None

    @property
    def needs(self) -> frozenset[str]:
        """What a host must offer before it may claim this job."""
        needs = {f"label:{label}" for label in self.requires}
        if self.agent:
            needs.add(f"agent:{self.agent}")
        if self.repo:
            needs.add("git")
        return frozenset(needs)


@dataclass(frozen=True, kw_only=True)
class Submission:
    job: Job
    # Jobs to wait for, by key: of the same batch, or queued earlier. They join `job.after`.
    after_keys: list[str] = field(default_factory=list)
    # One spelling for each repository, so that its name, path and URL take turns on a branch.
    repo_identity: str | None = None
    # Where the user wrote it, such as "jobs.jsonl, line 7", for the queue's own refusals.
    place: str = ""
