"""This module holds a pull request as any forge shows it, and judges its checks and reviews."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase

from executor.model.errors import AttemptError, ErrorKind
from executor.model.job import Job
from executor.model.job_type import declared


class PullState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


@dataclass(frozen=True, kw_only=True)
class Pull:
    number: int
    url: str
    state: PullState
    title: str
    body: str
    draft: bool
    branch: str
    head: str
    base: str
    from_fork: bool = False
    mergeable: bool | None = None  # None where the forge has not worked it out.
    merge_commit: str | None = None  # Once merged.


def bound_to(job: Job, pull: Pull) -> Job:
    """Gives a job its pull request's number, branch and base. Refuses a job that names others."""
    if pull.from_fork:
        raise AttemptError(ErrorKind.WRONG_BRANCH, f"{pull.url} comes from a fork.")
    if (job.branch or pull.branch, job.base or pull.base) != (pull.branch, pull.base):
        message = (
            f"{pull.url} is from {pull.branch} into {pull.base}, which is not what the job names."
        )
        raise AttemptError(ErrorKind.WRONG_BRANCH, message)
    return replace(job, branch=pull.branch, base=pull.base, pr=pull.number)


def follow_up(job: Job, type: str, pull: Pull, key: str) -> Job:
    """Makes a job on this pull request as it is now, with the worker and checks of `job`."""
    is_follow = declared(type).follows
    return replace(
        job,
        type=type,
        key=key,
        pr=pull.number,
        branch=pull.branch,
        base=pull.base,
        expected_head=pull.head,
        until=job.until if is_follow else None,
        stack=job.stack and is_follow,
        recurring=None,
        allow_no_change=False,
        after=[],
    )


@dataclass(frozen=True, kw_only=True)
class Issue:
    number: int
    url: str
    title: str
    body: str


class CiState(StrEnum):
    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"


@dataclass(frozen=True, kw_only=True)
class CiCheck:
    """Holds the latest result under one name, be it a check run or a commit status."""

    name: str
    state: CiState
    id: str = ""  # The forge's own. A re-run gives a new one.
    url: str | None = None
    description: str = ""


@dataclass(frozen=True)
class Ci:
    """Says how CI stands at one commit."""

    state: CiState
    failed: list[CiCheck] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)


def judge_ci(
    checks: Sequence[CiCheck],
    required: Collection[str],
    deferred: Collection[str],
    *,
    has_ci: bool = True,
) -> Ci:
    """Judges CI by the required checks, or by all if none is required. No checks prove nothing."""
    named = {*required, *deferred}
    counted = [c for c in checks if not required or any(_is_named(c, name) for name in named)]
    absent = sorted(name for name in named if not any(_is_named(check, name) for check in checks))
    pending = [check.name for check in counted if check.state is CiState.PENDING] + absent
    if failed := [check for check in counted if check.state is CiState.FAILED]:
        return Ci(CiState.FAILED, failed, pending)
    if pending or (has_ci and not counted):
        return Ci(CiState.PENDING, [], pending)
    return Ci(CiState.PASSED)


def _is_named(check: CiCheck, name: str) -> bool:
    """Says whether a check goes by a name.

    Gitea's required checks are patterns, and its Actions report as "workflow / job (event)".
    """
    job = re.sub(r"^.* / (.*) \((push|pull_request)\)$", r"\1", check.name)
    return name in (check.name, job) or fnmatchcase(check.name, name)


class ReviewVerdict(StrEnum):
    APPROVED = "approved"
    CHANGES_REQUESTED = "changes_requested"
    COMMENTED = "commented"


@dataclass(frozen=True, kw_only=True)
class ReviewComment:
    path: str
    line: int | None
    body: str


@dataclass(frozen=True, kw_only=True)
class Review:
    id: int
    author: str
    can_write: bool  # To the repository. Nobody else's text is acted on.
    verdict: ReviewVerdict
    head: str | None
    body: str = ""
    comments: list[ReviewComment] = field(default_factory=list)


def current_reviews(reviews: Sequence[Review], verdict: ReviewVerdict) -> list[Review]:
    """Returns each writer's last review that took a side, where it gave this verdict."""
    sided = (r for r in reviews if r.can_write and r.verdict is not ReviewVerdict.COMMENTED)
    return [r for r in {review.author: review for review in sided}.values() if r.verdict is verdict]
