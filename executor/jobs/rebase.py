"""A `rebase` job moves a branch onto its base, and waits to see it mergeable and green."""

from __future__ import annotations

from executor import phases
from executor.model.ending import Ending, NotPushed
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import Phase
from executor.model.job_type import JobType, NoPush, Proof, Start, Worker
from executor.model.pull import (
    CiState,
    PullState,
)
from executor.process.clock import now

FIRST_PAUSE, LONGEST_PAUSE, BACK_OFF = 0.5, 30.0, 1.5
REPORTING_SHARE, LONGEST_REPORTING = 0.05, 10.0
# None of these says anything of the commit. The deadline may fall in the middle of a request.
SILENCES = (ErrorKind.FORGE_UNAVAILABLE, ErrorKind.FORGE_RATE_LIMITED, ErrorKind.TIMEOUT)


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    assert branch.pushed_head
    is_current = branch.mirror.descends(branch.pushed_head, branch.base_head)
    is_current = is_current and not phases.former_forks(branch)
    is_overtaken = branch.pushed_by_this_job and not is_current
    if is_overtaken or not (verified := phases.integrated_earlier(branch)):
        # A new base starts no CI. A push does, so a branch that has one is replayed all the same.
        if is_current and not phases.earlier_base(branch):
            return _nothing_to_push(branch, f"already builds on {branch.base}")
        integration = phases.Integration(branch)
        commit = integration.rebase()
        if commit == branch.base_head:
            return _nothing_to_push(branch, f"has nothing that {branch.base} lacks")
        verified = integration.verify(commit)
    published = phases.publish(branch, verified)
    # A job that queued this one does its own waiting.
    if published.publication.pr and attempt.claim.parent is None:
        _await_green(branch, verified.commit)
    return published


def _nothing_to_push(branch: phases.Branch, reason: str) -> NotPushed:
    branch.attempt.log.note(f"{branch.job.branch} {reason}, and was left as it is")
    return NotPushed(NoPush.NO_CHANGE)


def _await_green(branch: phases.Branch, head: str) -> None:
    """Waits, within the attempt's deadline, until the pushed head is mergeable and green."""
    attempt = branch.attempt
    attempt.journal.enter(Phase.FORGE)
    give_up = attempt.scope.deadline - min(attempt.job.timeout * REPORTING_SHARE, LONGEST_REPORTING)
    pause, last = FIRST_PAUSE, None
    while awaited := _still_awaited(branch, head):
        if now() >= give_up:
            message = f"{head[:12]} is pushed, but time ran out waiting for {awaited}."
            raise AttemptError(ErrorKind.UNVERIFIED, message)
        if awaited != last:
            attempt.log.note(f"waiting for {awaited}")
        attempt.scope.sleep(min(pause, give_up - now()))
        pause, last = min(pause * BACK_OFF, LONGEST_PAUSE), awaited


def _still_awaited(branch: phases.Branch, head: str) -> str | None:
    """Says what is still awaited, or returns None once nothing is."""
    try:
        return _look(branch, head)
    except AttemptError as error:
        if error.kind not in SILENCES:
            raise
        return f"the forge to answer ({error.message})"


def _look(branch: phases.Branch, head: str) -> str | None:
    pull = phases.current_pull(branch.attempt, branch.job)
    if pull and pull.head != head:
        message = f"#{pull.number} moved from the pushed {head} to {pull.head}."
        raise AttemptError(ErrorKind.HEAD_MOVED, message)
    if not pull or pull.state is PullState.CLOSED:
        raise AttemptError(
            ErrorKind.PULL_CLOSED, f"{head[:12]} is pushed, but its pull request was closed."
        )
    if pull.state is PullState.MERGED:
        return None
    deferred = [check.name for check in branch.checks if check.defer_to_ci]
    ci = phases.read_ci(branch.attempt, pull, deferred)
    if ci.state is CiState.FAILED:
        names = some_of([check.name for check in ci.failed])
        raise AttemptError(ErrorKind.CI_FAILED, f"{head[:12]} is pushed, and fails in CI: {names}.")
    if ci.state is CiState.PENDING:
        return some_of(ci.pending) or "CI to report"
    # Gitea calls no draft mergeable, whatever its commits.
    return None if pull.mergeable or pull.draft else f"#{pull.number} to be mergeable"


TYPE = JobType(
    name="rebase",
    run=run,
    start=Start.PULL,
    worker=Worker.FOR_CONFLICTS,
    proof=Proof.CHECKS,
    runs_checks=True,
    publishes=True,
    no_push=(NoPush.NO_CHANGE,),
)
