"""A job is what a user asks the queue for."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from msgspec import Struct

from executor.model.fields import (
    Argument,
    BranchName,
    CommitId,
    Dollars,
    Flag,
    Integer,
    Line,
    Location,
    PathPattern,
    Positive,
    Prompt,
    Rule,
    ShellCommand,
    Shorthand,
    VariableName,
    shown,
)
from executor.model.job_type import JobType, NoPush, declared, registry
from executor.model.moments import Moment
from executor.model.quantities import Duration
from executor.model.records import replace

# Hosts of version 0.1.0 do not offer this need, so they never claim a job that has it.
CURRENT_HOST = "protocol:2"
# Begins a need that a host meets if it trusts the token that is named, or has a sandbox.
SUBMITTER = "submitter:"
# Begins an offer by which a host says that its settings give a repository a reviewer.
REVIEWS = "reviews:"
# Begins a need that a host meets if its own settings give the repository an intake.
INTAKE = "intake:"


def _type_name(value: object) -> str:
    *others, last = names = registry().NAMES
    if value not in names:
        raise ValueError(f"must be {', '.join(map(repr, others))} or {last!r}, not {shown(value)}")
    if error := declared(str(value)).load_error:
        raise ValueError(f"the code for {value} cannot be imported: {error}")
    return str(value)


class Until(StrEnum):
    """Says how far a pull request is to be taken."""

    GREEN = "green"
    MERGED = "merged"


class Posture(StrEnum):
    """Says what an agent may do in its worktree."""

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
        """Says whether nothing more happens to the job unless a person acts."""
        return self not in (JobState.QUEUED, JobState.RUNNING)


@dataclass(frozen=True, kw_only=True)
class Check:
    """Describes a shell command that must pass before work counts as done."""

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
class Origin:
    """Names the issue or pull request on which a job was ordered, and the writer who did."""

    number: Positive
    title: Line
    url: Location
    author: Line


@dataclass(frozen=True, kw_only=True)
class Job:
    """Holds a job as it is queued: validated whole, with its defaults filled in."""

    type: Annotated[str, Rule(_type_name)]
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
    # Version 0.1.0 knows no field from here on. Each is false or empty by default.
    resumable: Flag = False  # A retry runs `argv` on its own earlier output.
    allow_no_change: Flag = False
    allowed_paths: list[PathPattern] = field(default_factory=list)
    policy: Prompt | None = None  # The text of a policy to try in place of the base's.
    reviewer: Line | None = None  # An agent that reads the change before it is published.
    batch: Line | None = None  # Its follow-ups share it.
    not_before: Moment | None = None
    origin: Origin | None = None  # Set by intake. Then `prompt` holds the issue as it was labelled.

    @property
    def traits(self) -> JobType:
        """Returns the declaration of the job's type."""
        return declared(self.type)

    @property
    def no_push(self) -> tuple[NoPush, ...]:
        """Lists the reasons for which the job may succeed without a push."""
        return (
            (NoPush.NO_CHANGE,) if self.recurring or self.allow_no_change else self.traits.no_push
        )

    @property
    def restarts(self) -> bool:
        """Says whether a retry starts where the job started. A codemod must not apply twice."""
        return self.argv is not None and not self.resumable

    @property
    def earliest_start(self) -> float:
        """Returns `not_before` in seconds since the epoch, or 0 where there is none."""
        return datetime.fromisoformat(self.not_before).timestamp() if self.not_before else 0.0

    @property
    def issue(self) -> int | None:
        """Returns the number of the forge's issue, where the ticket names one."""
        number = (self.ticket or "").removeprefix("#")
        is_issue = number != self.ticket and number.isascii() and number.isdecimal()
        return int(number) if is_issue else None

    @property
    def is_untrusted(self) -> bool:
        """Says whether the job runs any code besides the operator's own `argv` and its checks."""
        has_agent = self.argv is None or self.reviewer is not None
        return has_agent and self.repo is not None and not self.traits.forge_only

    @property
    def runs_own_commands(self) -> bool:
        """Says whether the job is sandboxed only if its submitter or its code is not trusted."""
        chooses = self.argv or self.checks or self.env
        return bool(chooses) and not (self.is_untrusted or self.traits.forge_only)

    def in_batch(self, name: str) -> "Job":
        """Returns a copy in that batch. `replace` would slow the submit of a large file."""
        copy = object.__new__(Job)
        vars(copy).update(vars(self), batch=name)
        return copy

    def needs_from(self, submitters: Iterable[str]) -> set[str]:
        """Lists the further needs of the job when it came from these tokens."""
        return {SUBMITTER + name for name in submitters if self.runs_own_commands}

    @property
    def newer_fields(self) -> list[str]:
        """Names the fields in use that version 0.1.0 would drop in silence."""
        return [name for name in _NEWER_FIELDS if getattr(self, name)]

    @property
    def needs(self) -> frozenset[str]:
        """Lists what a host must offer before it may claim this job."""
        needs = {f"type:{self.type}", *(f"label:{label}" for label in self.requires)}
        if self.agent and not self.traits.forge_only:  # A `follow` only hands its worker on.
            needs.add(f"agent:{self.agent}")
        if self.reviewer and self.traits.can_be_reviewed:
            needs.add(f"agent:{self.reviewer}")
        if self.repo:
            needs |= {"git", f"repo:{self.repo}"}
        if self.origin:
            needs.add(f"{INTAKE}{self.repo}")
        if self.is_untrusted:
            needs.add("sandbox")
        if not _SUIT_ANY_HOST.issuperset(self.newer_fields):
            needs.add(CURRENT_HOST)
        return frozenset(needs)


_FIELDS = [each.name for each in fields(Job)]
_NEWER_FIELDS = _FIELDS[_FIELDS.index("stack") + 1 :]
# Version 0.1.0 always resumes, and only the queue acts on the other two.
_SUIT_ANY_HOST = frozenset({"resumable", "batch", "not_before"})


class Submission(Struct, frozen=True, kw_only=True):
    """Holds a job on its way into the queue, with what only its submitter knows."""

    job: Job
    # Jobs to wait for, by key: of the same submit, or queued earlier. They join `job.after`.
    after_keys: list[str] = []
    # One spelling for each repository, so that its name, path and URL take turns on a branch.
    repo_identity: str | None = None
    # Where the user wrote it, such as "jobs.jsonl, line 7", for the queue's own refusals.
    place: str = ""
    # If the job names no batch, the queue makes one for all of the submit's jobs that ask for it.
    wants_batch: bool = False


def in_one_batch(submissions: list[Submission], *, least: int = 2) -> list[Submission]:
    """Has those of the jobs that name no batch share a new one, if there are `least` in all."""
    if len(submissions) < least:
        return submissions
    return [replace(new, wants_batch=True) for new in submissions]


def lacking(needs: Iterable[str], offers: Container[str]) -> set[str]:
    """Returns the needs that no offer meets. An offer such as `repo:*` meets all of its kind."""
    return {n for n in needs if n not in offers and f"{n.partition(':')[0]}:*" not in offers}
