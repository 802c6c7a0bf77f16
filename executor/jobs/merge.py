"""A `merge` job merges one pinned head into the expected base, once nothing stands against that.

It does so in its turn on the base's train, and only after the checks have passed on the tree that
the merge will give. Where the forge has a merge queue, that does both, and the job follows it.
"""

from __future__ import annotations

import time

from executor import phases
from executor.model.ending import Asleep, Done, Ending
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.job import Job
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.outcome import FollowMemory
from executor.model.pull import CiState, Pull, PullState
from executor.model.records import replace

ENQUEUED = "enqueued"  # The stage of a job whose pull request is in the forge's queue.
OBJECTIONS = (ErrorKind.MERGE_BLOCKED, ErrorKind.MERGE_REFUSED, ErrorKind.CI_FAILED, ErrorKind.HELD)


def run(attempt: phases.Attempt) -> Ending:
    job, pull = _bind_even_if_merged(attempt)
    pin = job.expected_head or next(iter(phases.verified_heads(attempt)), pull.head)
    if not job.expected_head and _memory(attempt).stage:
        pin = _memory(attempt).first_head or pin  # Not one that was pushed while the job slept.
    base = attempt.job.base or _verified_base(attempt, pin) or pull.base
    _require_base(pull, base)
    was_merged = pull.state is PullState.MERGED and not _was_enqueued(attempt)
    if pull.state is not PullState.MERGED:
        if isinstance(ending := _merge_or_find_merged(attempt, job, pin, base), Asleep):
            return ending
        pull = phases.observe(attempt, ending)
    _require_pinned(f"#{pull.number} was merged", pull.head, pin)
    _require_base(pull, base)
    attempt.log.note(f"#{pull.number} is merged into {pull.base} at {pull.head}")
    return Done(
        {"head": pull.head, "merge_commit": pull.merge_commit, "already_merged": was_merged}
    )


def _bind_even_if_merged(attempt: phases.Attempt) -> tuple[Job, Pull]:
    """Finds the job's pull request, which is no longer open after a crash just past the merge."""
    job, forge = attempt.job, phases.require_forge(attempt)
    found = forge.find_pull(job.branch) if job.branch and not job.pr else None
    merged = found if found and found.state is PullState.MERGED else None
    # A branch that has moved on since holds work that this pull request never merged.
    if merged and phases.fetch_branch(attempt, job).pushed_head in (None, merged.head):
        job = replace(job, pr=merged.number)
    return phases.bind(attempt, job)


def _merge_or_find_merged(attempt: phases.Attempt, job: Job, pin: str, base: str) -> Pull | Asleep:
    """Merges, and allows for a merge queue or a person that does so between two of our looks."""
    try:
        return _merge(phases.open_branch(attempt, job), pin, base)
    except AttemptError as error:
        is_gone = error.kind in (ErrorKind.PULL_CLOSED, ErrorKind.WRONG_BRANCH)
        pull = phases.current_pull(attempt, job) if is_gone else None
        if pull and pull.state is PullState.MERGED:
            return pull
        raise


def _merge(branch: phases.Branch, pin: str, base: str) -> Pull | Asleep:
    attempt, forge = branch.attempt, phases.require_forge(branch.attempt)
    # A forge's view of the head can lag behind a push, so the remote itself is asked too.
    _require_pinned(f"{branch.job.branch} is", branch.pushed_head, pin)
    assert branch.job.pr
    if place := forge.queue_place(branch.job.pr):
        return _through_queue(branch, base, place)
    pull = _require_cleared(branch, base)
    if not _has_turn(attempt, base):
        return phases.await_turn(base, _new_memory(attempt, pull, "in line"))
    phases.verify_merged_tree(branch, pull.head)
    # The checks may have taken an hour, in which anybody could change their mind.
    pull = _require_cleared(branch, base)
    phases.require_unmoved_base(branch)
    _require_released(attempt)
    try:
        return forge.merge(pull.number, pull.head, branch.settings.merge_method)
    except phases.Conflicts as error:
        message = f"The forge does not yet see that #{pull.number} merges cleanly."
        raise AttemptError(ErrorKind.MERGE_NOT_READY, message) from error


def _through_queue(branch: phases.Branch, base: str, place: phases.QueuePlace) -> Pull | Asleep:
    """Puts the pull request into the forge's merge queue once, and watches it there."""
    attempt, forge = branch.attempt, phases.require_forge(branch.attempt)
    assert branch.job.pr
    phases.require_open(pull := forge.pull(branch.job.pr))
    if _was_enqueued(attempt) and not place.is_queued:
        phases.verify_merged_tree(branch, pull.head)  # Names the clash, if that was the cause.
        reason = place.removed_for or "no reason was given"
        message = f"#{pull.number} was taken out of the merge queue: {reason}."
        raise AttemptError(ErrorKind.MERGE_REFUSED, message)
    memory = _memory(attempt) if _was_enqueued(attempt) else _new_memory(attempt, pull, ENQUEUED)
    try:
        pull = _require_cleared(branch, base)
        _require_released(attempt)
        if time.time() - memory.since > branch.settings.follow_patience:
            message = f"#{pull.number} has been in the merge queue for all of follow_patience."
            raise AttemptError(ErrorKind.MERGE_REFUSED, message)
    except AttemptError as error:
        if place.is_queued and error.kind in OBJECTIONS:
            forge.dequeue(pull.number)
        raise
    attempt.journal.saw(enqueued=True)  # First, since a cancel may interrupt the request.
    if not place.is_queued:
        _require_released(attempt)
        forge.enqueue(pull.number, pull.head)
    return phases.sleep_on(attempt, f"the merge queue of {base}", memory)


def _require_cleared(branch: phases.Branch, base: str) -> Pull:
    """Reads the pull request afresh, and refuses it unless it is approved, unopposed and green."""
    attempt = branch.attempt
    pull = phases.current_pull(attempt, branch.job)
    assert pull
    phases.require_open(pull)
    _require_base(pull, base)
    if pull.head != branch.pushed_head:
        message = f"The forge shows #{pull.number} at {pull.head}, not {branch.pushed_head}."
        raise AttemptError(ErrorKind.MERGE_NOT_READY, message)
    phases.refuse_former_forks(branch, ErrorKind.MERGE_REFUSED)
    standing = phases.read_standing(attempt, pull, phases.deferred_checks(branch))
    # An operator who submits a merge approves it by that.
    hindrance = standing.hindrance(branch.settings.approvals if _is_for_follow(attempt) else 0)
    if standing.ci.state is CiState.FAILED:
        names = some_of([check.name for check in standing.ci.failed])
        raise AttemptError(ErrorKind.CI_FAILED, f"These failed at {pull.head}: {names}.")
    is_refused = hindrance and hindrance[1] is ErrorKind.MERGE_REFUSED
    if standing.ci.state is CiState.PENDING and not is_refused:
        awaited = some_of(standing.ci.pending) or "any check (with no CI, set has_ci = false)"
        hindrance = f"a result at {pull.head} from {awaited}", ErrorKind.MERGE_NOT_READY
    if not hindrance:
        return pull
    needed, kind = hindrance
    # To wait with the turn would hold up the train. A follow does its own waiting.
    if _has_turn(attempt, base) or _was_enqueued(attempt):
        kind = ErrorKind.MERGE_BLOCKED
    raise AttemptError(kind, f"#{pull.number} needs {needed}.")


def _require_released(attempt: phases.Attempt) -> None:
    """Confirms the lease, and refuses to go on under a hold. A follow is parked in our place."""
    attempt.link.confirm_lease()
    if attempt.link.held and _is_for_follow(attempt):
        raise AttemptError(ErrorKind.MERGE_BLOCKED, "The job was put on hold.")
    if attempt.link.held:
        raise AttemptError(ErrorKind.HELD)


def _is_for_follow(attempt: phases.Attempt) -> bool:
    """Says whether a follow waits for this job, and holds the turn for it. A retry stands alone."""
    return attempt.claim.parent is not None and not attempt.claim.round


def _has_turn(attempt: phases.Attempt, base: str) -> bool:
    return _is_for_follow(attempt) or phases.recall(attempt).train == base


def _memory(attempt: phases.Attempt) -> FollowMemory:
    """Returns what the job remembers since the operator last retried it."""
    memory = phases.recall(attempt)
    return memory if memory.stage and memory.stage[2] == attempt.claim.round else FollowMemory()


def _new_memory(attempt: phases.Attempt, pull: Pull, stage: str) -> FollowMemory:
    now, round = time.time(), attempt.claim.round
    return FollowMemory(first_head=pull.head, stage=(stage, 0, round), since=now)


def _was_enqueued(attempt: phases.Attempt) -> bool:
    return _memory(attempt).stage == (ENQUEUED, 0, attempt.claim.round)


def _verified_base(attempt: phases.Attempt, pin: str) -> str | None:
    publications = filter(None, (evidence.publication for evidence in attempt.claim.published))
    return next((each.base for each in publications if each.head.startswith(pin)), None)


def _require_base(pull: Pull, base: str) -> None:
    if pull.base != base:
        message = f"#{pull.number} is against {pull.base}, not {base}. If it should be, use --base."
        raise AttemptError(ErrorKind.WRONG_BRANCH, message)


def _require_pinned(subject: str, head: str | None, pin: str) -> None:
    if not (head or "").startswith(pin):
        message = f"{subject} at {head}, not {pin}. To accept that head, use --expected-head."
        raise AttemptError(ErrorKind.HEAD_MOVED, message)


TYPE = JobType(
    name="merge",
    run=run,
    start=Start.PULL,
    worker=Worker.NONE,
    proof=Proof.PULL_MERGED,
    needs_forge=True,
    fields=("checks",),
    withdrawn_by="dequeue",
)
