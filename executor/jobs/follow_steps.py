"""This module decides a `follow` job's next step, as a pure function of what it has seen."""

from dataclasses import dataclass, field

from executor.model.errors import some_of
from executor.model.job import JobState, Until
from executor.model.job_type import declared
from executor.model.pull import (
    Ci,
    CiState,
    Pull,
    PullState,
    Review,
    ReviewVerdict,
    current_reviews,
)
from executor.model.quantities import format_duration

RERUN_PATIENCE = 120.0  # For a check that was started again to stop showing its old result.


@dataclass(frozen=True, kw_only=True)
class Tried:
    """Describes a job that the follow has queued and that has ended."""

    id: int
    type: str
    head: str | None
    about: str = ""
    state: JobState = JobState.SUCCEEDED
    cause: str | None = None
    cost: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Situation:
    """Holds all that is known of the pull request at one look."""

    pull: Pull
    ci: Ci
    reviews: list[Review] = field(default_factory=list)
    verified: bool = True  # Its head is one that the executor checked, or that the operator named.
    needs_approval: str | None = None  # Why its head is flagged, until a writer approves that head.
    conflicts: bool = False
    overlap: str | None = None  # The base's head, if the base has since changed the same files.
    below: Pull | None = None  # The pull request that this one is stacked on.
    tried: list[Tried] = field(default_factory=list)
    idle: float = 0.0  # Seconds since its head changed or a job of ours ended.


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Holds the goal, and the bounds within which the follow may pursue it."""

    until: Until
    approvals: int
    max_rounds: int
    patience: float
    max_cost: float | None = None


@dataclass(frozen=True)
class Done:
    how: str


@dataclass(frozen=True)
class Wait:
    on: str


@dataclass(frozen=True)
class Submit:
    type: str
    about: str = ""  # With the type and the head, this makes a repair the same as another.


@dataclass(frozen=True)
class Retarget:
    base: str


@dataclass(frozen=True)
class Park:
    why: str


Step = Done | Wait | Submit | Retarget | Park


def next_step(now: Situation, terms: Terms) -> Step:
    """Returns what to do now."""
    match step := _called_for(now, terms):
        case Submit():
            return _within_bounds(step, now, terms)
        case Wait(on) if now.idle > terms.patience:
            return Park(f"It has waited {format_duration(terms.patience)} for {on}.")
    return step


def _called_for(now: Situation, terms: Terms) -> Step:
    pull = now.pull
    if pull.state is PullState.MERGED:
        return Done("merged")
    if not now.verified:
        return Park(
            f"Someone else pushed {pull.head[:12]}, which the executor has not verified. To have "
            f"it checked, submit `--type resume --branch {pull.branch} -- true` with this job's "
            "checks, then retry this job."
        )
    if now.below and now.below.state is PullState.MERGED:
        return Retarget(now.below.base)
    return _repair(now) or _approach(now, terms)


def _repair(now: Situation) -> Step | None:
    """Picks a repair.

    A conflict comes first, since CI may not run on one and its repair moves the head.
    """
    if now.conflicts:
        return Submit("rebase")
    if now.ci.state is CiState.FAILED:
        return _repair_ci(now)
    requests = current_reviews(now.reviews, ReviewVerdict.CHANGES_REQUESTED)
    newest = str(max((review.id for review in requests), default=0))
    addressed = (t for t in now.tried if t.type == "remediate" and t.about == newest)
    if requests and not any(tried.state is JobState.SUCCEEDED for tried in addressed):
        return Submit("remediate", newest)
    return Submit("reconcile_overlap") if now.overlap else None


def _repair_ci(now: Situation) -> Step:
    results = ",".join(sorted(check.id for check in now.ci.failed))[:200]
    reruns = [t for t in now.tried if (t.type, t.head) == ("ci_rerun", now.pull.head)]
    if not reruns:
        return Submit("ci_rerun", results)
    is_old_result = reruns[-1].state is JobState.SUCCEEDED and reruns[-1].about == results
    return (
        Wait("CI to run again") if is_old_result and now.idle < RERUN_PATIENCE else Submit("ci_fix")
    )


def _approach(now: Situation, terms: Terms) -> Step:
    """Takes a pull request that needs no repair towards its goal."""
    if now.ci.state is CiState.PENDING:
        nothing_yet = "CI to report (set has_ci = false if there is none)"
        return Wait(f"CI: {some_of(now.ci.pending)}" if now.ci.pending else nothing_yet)
    if terms.until is Until.GREEN:
        return Done("green")
    if now.below and now.below.state is PullState.CLOSED:
        return Park(f"{now.below.url}, which it is stacked on, was closed without a merge.")
    if now.below:
        return Wait(f"{now.below.url}, which it is stacked on, to be merged")
    if now.needs_approval:
        return Wait(f"a writer to approve {now.pull.head[:12]}: {now.needs_approval.rstrip('.')}")
    if now.pull.draft:
        return Wait("a person to mark the draft as ready")
    if requests := current_reviews(now.reviews, ReviewVerdict.CHANGES_REQUESTED):
        return Wait(f"another review by {some_of([review.author for review in requests])}")
    if len(current_reviews(now.reviews, ReviewVerdict.APPROVED)) < terms.approvals:
        return Wait("approval")
    return Submit("merge", now.pull.base)


def _within_bounds(step: Submit, now: Situation, terms: Terms) -> Step:
    """Parks the job rather than repeat a step, or pass its limit on rounds or cost."""
    for tried in now.tried:
        if (tried.type, tried.head, tried.about) == (step.type, now.pull.head, step.about):
            ending = f"{tried.state}: {tried.cause}" if tried.cause else "did not help."
            return Park(f"Job {tried.id} ({tried.type}) {ending}")
    if not declared(step.type).repairs:
        return step
    if sum(declared(tried.type).repairs for tried in now.tried) >= terms.max_rounds:
        return Park(f"After {terms.max_rounds} repairs it still needs {step.type}.")
    if terms.max_cost and (spent := sum(tried.cost for tried in now.tried)) >= terms.max_cost:
        return Park(f"Its repairs have cost ${spent:.2f}, and it still needs {step.type}.")
    return step
