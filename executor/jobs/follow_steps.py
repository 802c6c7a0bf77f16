"""This module decides a `follow` job's next step, as a pure function of what it has seen."""

from dataclasses import dataclass, field

from executor.model.approval import Standing
from executor.model.errors import ErrorKind, some_of
from executor.model.job import JobState, Until
from executor.model.job_type import declared
from executor.model.pull import CiState, MergeState, Pull, PullState, ReviewVerdict, current_reviews
from executor.model.quantities import format_duration

RERUN_PATIENCE = 120.0  # For a check that was started again to stop showing its old result.
LONGEST_TURN = 3600.0  # For which a pull request that gets nowhere may hold up its train.
LONGEST_BACK_OFF = 3600.0
# A merge that ended so is tried again later. Some forges tell their verdict in no other way.
PASSING_REFUSALS = (
    ErrorKind.MERGE_BLOCKED,
    ErrorKind.MERGE_BEHIND,
    ErrorKind.MERGE_NOT_READY,
    ErrorKind.CI_FAILED,
    ErrorKind.BASE_RED,
)


@dataclass(frozen=True, kw_only=True)
class Tried:
    """Describes a job that the follow has queued and that has ended."""

    id: int
    type: str
    head: str | None
    base: str | None = None
    about: str = ""
    state: JobState = JobState.SUCCEEDED
    cause: str | None = None
    kind: ErrorKind | None = None
    clashes_with: str | None = None  # The commit of the base with which a merge was red.
    cost: float = 0.0
    age: float = 0.0  # Seconds since it ended.


@dataclass(frozen=True, kw_only=True)
class Situation(Standing):
    """Holds all that is known of the pull request at one look."""

    verified: bool = True  # Its head is one that the executor checked, or that the operator named.
    base_head: str = ""
    is_current: bool = True  # It holds all of its base.
    restack: bool = False  # It has commits, or CI, from a base that is no longer its own.
    has_turn: bool = False  # On its base's merge train.
    conflicts: bool = False
    overlap: str | None = None  # The base's head, if the base has since changed the same files.
    below: Pull | None = None  # The pull request that this one is stacked on.
    tried: list[Tried] = field(default_factory=list)
    idle: float = 0.0  # Seconds since its head changed or a repair of ours ended.


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Holds the goal, and the bounds within which the follow may pursue it."""

    until: Until
    approvals: int
    max_rounds: int
    patience: float
    max_cost: float | None = None
    interval: float = 0.0  # Between looks.
    settling: float = 0.0  # CI gets so long to announce its checks, or a quick one would be all.


@dataclass(frozen=True)
class Done:
    how: str


@dataclass(frozen=True)
class Wait:
    on: str
    keeps_turn: bool = field(default=False, compare=False)
    for_review: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Submit:
    type: str
    about: str = ""  # With the type and the head, this makes a repair the same as another.
    why: str = field(default="", compare=False)
    merge_commit: str | None = field(default=None, compare=False)
    keeps_turn: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class JoinTrain:
    base: str


@dataclass(frozen=True)
class Retarget:
    base: str


@dataclass(frozen=True)
class Park:
    why: str


Step = Done | Wait | Submit | JoinTrain | Retarget | Park


def next_step(now: Situation, terms: Terms) -> Step:
    """Returns what to do now."""
    match step := _called_for(now, terms):
        case Submit(type) if type != "merge":
            return _within_bounds(step, now, terms)
        case Wait(on) if now.idle > terms.patience:
            return Park(f"It has waited {format_duration(terms.patience)} for {on}.")
        case Wait(on, _, for_review) if now.idle > LONGEST_TURN:
            return Wait(on, for_review=for_review)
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
    if now.below and now.below.state is PullState.MERGED and now.below.branch == pull.base:
        return Retarget(now.below.base)
    return _repair(now) or _approach(now, terms)


def _repair(now: Situation) -> Step | None:
    """Picks a repair.

    A conflict comes first, since CI may not run on one and its repair moves the head.
    """
    if now.conflicts or (now.restack and (now.overlap or not _unmerged_below(now))):
        return Submit("rebase")
    if now.ci.state is CiState.FAILED:
        return _repair_ci(now)
    requests = current_reviews(now.reviews, ReviewVerdict.CHANGES_REQUESTED)
    newest = str(max((review.id for review in requests), default=0))
    addressed = (t for t in now.tried if t.type == "remediate" and t.about == newest)
    if requests and not any(t.state is JobState.SUCCEEDED or _was_needless(t) for t in addressed):
        return Submit("remediate", newest)
    return Submit("reconcile_overlap", merge_commit=now.overlap) if now.overlap else None


def _was_needless(tried: Tried) -> bool:
    return tried.kind is ErrorKind.NOTHING_TO_REPAIR


def _repair_ci(now: Situation) -> Step:
    # Until then no job of it can be started again, and the one with the cause may not have ended.
    if going := [check.name for check in now.ci.failed if check.run_is_going]:
        return Wait(f"the end of the workflow in which {some_of(going)} failed")
    results = ",".join(sorted(check.id for check in now.ci.failed))[:200]
    reruns = [t for t in now.tried if (t.type, t.head) == ("ci_rerun", now.pull.head)]
    if not reruns:
        return Submit("ci_rerun", results)
    is_old_result = reruns[-1].state is JobState.SUCCEEDED and reruns[-1].about == results
    if is_old_result and now.idle < RERUN_PATIENCE:
        return Wait("CI to run again")
    # A repair that found its red run replaced by a newer one has not had its try.
    return Submit("ci_fix", results if any(map(_was_needless, _tried_here(now, "ci_fix"))) else "")


def _approach(now: Situation, terms: Terms) -> Step:
    """Takes a pull request that needs no repair towards its goal."""
    if now.ci.state is CiState.PENDING:
        nothing_yet = "CI to report (set has_ci = false if there is none)"
        on = f"CI: {some_of(now.ci.pending)}" if now.ci.pending else nothing_yet
        return Wait(on, keeps_turn=True)
    if now.idle < terms.settling:
        return Wait("any further check to report", keeps_turn=True)
    if terms.until is Until.GREEN:
        return Done("green")
    if (below := _unmerged_below(now)) and below.state is PullState.CLOSED:
        return Park(f"{below.url}, which it is stacked on, was closed without a merge.")
    if below:
        return Wait(f"{below.url}, which it is stacked on, to be merged")
    if hindrance := now.hindrance(terms.approvals):
        return Wait(hindrance[0], for_review=True)
    return _after_refusal(now, terms) or _merge(now)


def _unmerged_below(now: Situation) -> Pull | None:
    return now.below if now.below and now.below.state is not PullState.MERGED else None


def _merge(now: Situation) -> Step:
    """Takes a pull request that is cleared through its base's train.

    One that is behind is rebased only in its turn, which it keeps while CI runs. Otherwise each
    merge would cost every other pull request a rebase.
    """
    if now.has_queue:
        return Submit("merge", _circumstances(now))
    if not now.has_turn:
        return JoinTrain(now.pull.base)
    if _is_behind(now):
        return Submit("rebase", now.base_head, keeps_turn=True)
    return Submit("merge", _circumstances(now), keeps_turn=True)


def _after_refusal(now: Situation, terms: Terms) -> Step | None:
    """Answers a merge of this head that did not succeed. None means that it is time for another."""
    if not (merges := _tried_here(now, "merge")) or _is_behind(now):
        return None
    last = merges[-1]
    if last.kind is ErrorKind.CHECKS_RED and (clash := last.clashes_with):
        return Submit("reconcile_overlap", clash, why=last.cause or "", merge_commit=clash)
    if last.kind not in PASSING_REFUSALS:
        return Park(_ending_of(last))
    back_off = min(terms.interval * 2 ** min(len(merges), 20), LONGEST_BACK_OFF)
    is_due = last.about != _circumstances(now) or last.age >= back_off
    had_last_try = now.idle - last.age > terms.patience
    if is_due and not had_last_try:
        return None
    return Wait(f"the merge to be allowed: {(last.cause or '').rstrip('.')}")


def _is_behind(now: Situation) -> bool:
    """Says whether the base wants the branch up to date, and it is not."""
    was_told = any(each.kind is ErrorKind.MERGE_BEHIND for each in now.tried)
    is_wanted = was_told or now.pull.merge_state is MergeState.BEHIND
    return is_wanted and not (now.is_current or now.has_queue)


def _circumstances(now: Situation) -> str:
    """Sums up what may change a refusal, so that such a change is tried at once."""
    return f"{now.base_head[:12]},{max((review.id for review in now.reviews), default=0)}"


def _tried_here(now: Situation, type: str) -> list[Tried]:
    """Lists the jobs of one type that were tried on this head, against this base."""
    here = (type, now.pull.head, now.pull.base)
    return [each for each in now.tried if (each.type, each.head, each.base or here[2]) == here]


def _ending_of(tried: Tried) -> str:
    ending = f"{tried.state}: {tried.cause}" if tried.cause else "did not help."
    return f"Job {tried.id} ({tried.type}) {ending}"


def _within_bounds(step: Submit, now: Situation, terms: Terms) -> Step:
    """Parks the job rather than repeat a step, or pass its limit on rounds or cost."""
    for tried in _tried_here(now, step.type):
        if tried.about == step.about:
            return Park(f"{step.why} {_ending_of(tried)}".lstrip())
    if not declared(step.type).repairs:
        return step
    if sum(declared(tried.type).repairs for tried in now.tried) >= terms.max_rounds:
        return Park(f"After {terms.max_rounds} repairs it still needs {step.type}.")
    if terms.max_cost and (spent := sum(tried.cost for tried in now.tried)) >= terms.max_cost:
        return Park(f"Its repairs have cost ${spent:.2f}, and it still needs {step.type}.")
    return step
