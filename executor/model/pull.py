"""This module holds a pull request as any forge shows it, and judges its checks and reviews."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from math import inf

from executor.model.errors import AttemptError, ErrorKind
from executor.model.job import Job
from executor.model.job_type import declared
from executor.model.records import replace


class PullState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    MERGED = "merged"


class MergeState(StrEnum):
    """Holds the forge's own verdict on a merge, which binds us whatever the token could bypass."""

    UNKNOWN = "unknown"  # The forge has not worked it out, or tells only when asked to merge.
    CLEAN = "clean"
    UNSTABLE = "unstable"  # It may be merged, though some check has not passed.
    BLOCKED = "blocked"
    BEHIND = "behind"  # The base takes only branches that are up to date.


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
    author: str = ""
    from_fork: bool = False
    mergeable: bool | None = None  # None where the forge has not worked it out.
    merge_state: MergeState = MergeState.UNKNOWN
    merge_commit: str | None = None  # Once merged.


def is_app(login: str) -> bool:
    """Says whether a login is that of an app, which only an administrator can have installed."""
    return login.endswith("[bot]")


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
        not_before=None,
        after=[],
    )


@dataclass(frozen=True, kw_only=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    is_open: bool = True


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
    skipped: bool = False  # It counts as passed, but was not seen to run.
    cancelled: bool = False  # It counts as failed, but was stopped from outside.
    ended_at: float = 0.0  # Where the forge says.
    run: str = ""  # Names the workflow run that it is a job of.
    run_is_going: bool = False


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
    optional: Collection[str] = (),
) -> Ci:
    """Judges CI by every check but the `optional` ones. No checks prove nothing.

    A deferred check must really have run. A required one that was skipped may have been waiting
    for any other, so then none is optional.
    """
    named = {*required, *deferred}
    binding = [check for check in checks if _is_among(check, named)]
    ignored = () if any(check.skipped for check in binding) else optional
    counted = [check for check in checks if check in binding or not _is_among(check, ignored)]
    pending = [check.name for check in counted if check.state is CiState.PENDING]
    for name in sorted(named):
        if not (found := [check for check in binding if _is_named(check, name)]):
            pending.append(name)
        elif name in deferred and all(check.skipped for check in found):
            pending.append(f"{name} (which was skipped, and must run)")
    if failed := [check for check in counted if check.state is CiState.FAILED]:
        return Ci(CiState.FAILED, failed, pending)
    if pending or (has_ci and not counted):
        return Ci(CiState.PENDING, [], pending)
    return Ci(CiState.PASSED)


def causes_of(failed: Sequence[CiCheck], checks: Sequence[CiCheck]) -> list[CiCheck]:
    """Returns the checks behind some failures, with the first to fail first.

    A job that only sums up its workflow's others ends after them, and may be the only one that a
    merge waits for. A job that was cancelled when a sibling failed shows nothing.
    """
    runs = {check.run for check in failed if check.run}
    red = [c for c in checks if c in failed or (c.run in runs and c.state is CiState.FAILED)]
    first_ends: dict[str, float] = {}
    for check in (red := sorted(red, key=lambda check: check.ended_at)):
        if not check.cancelled:
            first_ends.setdefault(check.run, check.ended_at)
    # A job that ran out of time is cancelled too, but before the job that sums it up fails.
    return [c for c in red if not c.cancelled or c.ended_at < first_ends.get(c.run, inf)]


def _is_among(check: CiCheck, names: Collection[str]) -> bool:
    return any(_is_named(check, name) for name in names)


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
    DISMISSED = "dismissed"  # Its author has no verdict, whatever they said before.


@dataclass(frozen=True, kw_only=True)
class Remark:
    """Holds one comment of a thread."""

    author: str
    body: str
    review: int  # The id of the review that it is part of.
    can_write: bool
    is_ours: bool = False


@dataclass(frozen=True, kw_only=True)
class Thread:
    """Holds the comments on one place in a pull request's change."""

    id: str
    path: str
    line: int | None  # None for a whole file, or for a line that is gone.
    remarks: list[Remark]
    old_line: int | None = None  # In the base's file, for a thread on a removed line.

    @property
    def requests(self) -> list[Remark]:
        """Lists what writers have said. Nobody else's text is acted on."""
        return [remark for remark in self.remarks if remark.can_write and not remark.is_ours]

    @property
    def awaits_answer(self) -> bool:
        """Says whether a writer has spoken since the executor last did."""
        heeded = [remark for remark in self.remarks if remark.can_write or remark.is_ours]
        return bool(heeded) and not heeded[-1].is_ours


@dataclass(frozen=True, kw_only=True)
class Review:
    id: int
    author: str
    can_write: bool  # To the repository. Nobody else's text is acted on.
    verdict: ReviewVerdict
    head: str | None
    body: str = ""
    by_app: bool = False  # An app can hold a merge back, but not approve it.


def last_verdicts(reviews: Sequence[Review], verdict: ReviewVerdict) -> list[Review]:
    """Returns each author's last review that was more than a comment, where it has this verdict."""
    sided = (review for review in reviews if review.verdict is not ReviewVerdict.COMMENTED)
    return [r for r in {review.author: review for review in sided}.values() if r.verdict is verdict]


def current_reviews(reviews: Sequence[Review], verdict: ReviewVerdict) -> list[Review]:
    """Returns those of `last_verdicts` that are writers'."""
    return [review for review in last_verdicts(reviews, verdict) if review.can_write]
