"""A job: what a user asks the queue for."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from executor.model.fields import (
    Argument,
    BranchName,
    CommitId,
    Dollars,
    Flag,
    Integer,
    Line,
    Location,
    Positive,
    Prompt,
    ShellCommand,
    Shorthand,
    VariableName,
)
from executor.model.quantities import Duration


class JobType(StrEnum):
    SMOKE = "smoke"
    COMMAND = "command"
    IMPLEMENT = "implement"
    RESUME = "resume"
    SPEC_REVIEW = "spec_review"
    REMEDIATE = "remediate"
    CI_FIX = "ci_fix"
    REBASE = "rebase"
    RECONCILE_OVERLAP = "reconcile_overlap"
    MERGE = "merge"
    CI_RERUN = "ci_rerun"
    GATE_QUALIFICATION = "gate_qualification"
    FOLLOW = "follow"

    @property
    def publishes(self) -> bool:
        """Whether it works on a branch, so that its work is checkpointed, verified and pushed."""
        return self in (JobType.IMPLEMENT, JobType.RESUME) or self.repairs

    @property
    def repairs(self) -> bool:
        """Whether it starts from a branch on the remote, and is bound to that branch's head."""
        return self in (JobType.REMEDIATE, JobType.CI_FIX) or self.resolves_conflicts

    @property
    def resolves_conflicts(self) -> bool:
        """These do their own work, and launch a worker only where git cannot."""
        return self in (JobType.REBASE, JobType.RECONCILE_OVERLAP)

    @property
    def only_talks(self) -> bool:
        """To the forge: it has no worktree and runs no program."""
        return self in (JobType.MERGE, JobType.CI_RERUN, JobType.FOLLOW)

    @property
    def needs_forge(self) -> bool:
        return self in (JobType.REMEDIATE, JobType.CI_FIX) or self.only_talks

    @property
    def needs_worker(self) -> bool:
        """Whether it gets the repository's agent, or the default one, where it names no worker."""
        return self is JobType.SPEC_REVIEW or (self.publishes and not self.resolves_conflicts)

    @property
    def repeatable(self) -> bool:
        """A command's effects lie outside git, so running it again is never free."""
        return self is not JobType.COMMAND


class Until(StrEnum):
    GREEN = "green"
    MERGED = "merged"


class Posture(StrEnum):
    """What an agent may do in its worktree."""

    FULL = "full"
    EDIT = "edit"
    READ_ONLY = "read_only"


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
    run: ShellCommand
    name: ShellCommand  # As free as `run`, after which it is named by default.
    timeout: Duration | None = None
    defer_to_ci: Flag = False


def _named_check(value: object) -> object:
    if isinstance(value, str):
        return {"name": value, "run": value}
    if isinstance(value, dict) and value.get("name") is None:
        return {**value, "name": value.get("run", "unnamed")}
    return value


Checks = list[Annotated[Check, Shorthand(_named_check)]]


@dataclass(frozen=True, kw_only=True)
class Job:
    """Validated whole, with its defaults filled in, before it is queued."""

    type: JobType
    repo: Location | None = None  # A name from the settings, an absolute path or a URL.
    branch: BranchName | None = None  # Where nothing else names it, the queue does, after the id.
    base: BranchName | None = None  # None is the remote's default branch.
    ticket: Line | None = None
    prompt: Prompt | None = None
    agent: Line | None = None
    argv: list[Argument] | None = None
    env: dict[VariableName, Argument] = field(default_factory=dict)
    checks: Checks = field(default_factory=list)
    timeout: Duration = 3600.0
    max_attempts: Positive = 3
    priority: Integer = 0  # Higher runs first.
    key: Line | None = None
    after: list[Positive] = field(default_factory=list)
    requires: list[Line] = field(default_factory=list)
    expected_head: CommitId | None = None
    recurring: Line | None = None
    scope: Prompt | None = None
    model: Line | None = None
    posture: Posture | None = None
    optional_watchers: list[Line] = field(default_factory=list)
    max_cost: Dollars | None = None
    pr: Positive | None = None
    until: Until | None = None
    merge_commit: CommitId | None = None
    stack: Flag = False

    @property
    def issue(self) -> int | None:
        """The number of the forge's issue, where the ticket names one."""
        number = (self.ticket or "").removeprefix("#")
        is_issue = number != self.ticket and number.isascii() and number.isdecimal()
        return int(number) if is_issue else None

    @property
    def is_untrusted(self) -> bool:
        """Whether it runs anything but the operator's own `argv` and the checks of that."""
        return self.argv is None and self.type is not JobType.SMOKE and not self.type.only_talks

    @property
    def needs(self) -> frozenset[str]:
        """What a host must offer before it may claim this job."""
        needs = {f"type:{self.type}", *(f"label:{label}" for label in self.requires)}
        if self.agent and not self.type.only_talks:  # A `follow` only hands its worker on.
            needs.add(f"agent:{self.agent}")
        if self.repo:
            needs |= {"git", f"repo:{self.repo}"}
        if self.is_untrusted:
            needs.add("sandbox")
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


def lacking(needs: Iterable[str], offers: Container[str]) -> set[str]:
    """An offer such as `repo:*` meets every need of its kind."""
    return {n for n in needs if n not in offers and f"{n.partition(':')[0]}:*" not in offers}
