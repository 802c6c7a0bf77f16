"""`rebase`: move a branch onto its base, and see its pull request mergeable and green.

Waiting, within the attempt, for a pushed commit to be mergeable and green.
"""

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import Phase
from executor.model.pull import CiState, PullState
from executor.phases.existing_branch import open_branch
from executor.phases.forge import current_pull, read_ci
from executor.phases.integrate import Integration, adopt_integrated_work
from executor.phases.publish import publish, pushed_by_this_job
from executor.process.clock import now

FIRST_PAUSE, LONGEST_PAUSE, BACK_OFF = 0.5, 30.0, 1.5
REPORTING_SHARE, LONGEST_REPORTING = 0.05, 10.0
# None of these says anything of the commit. The deadline may fall in the middle of a request.
SILENCES = (ErrorKind.FORGE_UNAVAILABLE, ErrorKind.FORGE_RATE_LIMITED, ErrorKind.TIMEOUT)


def await_green(attempt: Attempt) -> None:
    publication = attempt.evidence.publication
    if not publication or not publication.pr:
        return
    attempt.enter(Phase.FORGE)
    give_up = attempt.scope.deadline - min(attempt.job.timeout * REPORTING_SHARE, LONGEST_REPORTING)
    pause, last = FIRST_PAUSE, None
    while awaited := _still_awaited(attempt, publication.head):
        if now() >= give_up:
            message = f"{publication.head[:12]} is pushed, but time ran out waiting for {awaited}."
            raise AttemptError(ErrorKind.UNVERIFIED, message)
        if awaited != last:
            attempt.log.note(f"waiting for {awaited}")
        attempt.scope.sleep(min(pause, give_up - now()))
        pause, last = min(pause * BACK_OFF, LONGEST_PAUSE), awaited


def _still_awaited(attempt: Attempt, head: str) -> str | None:
    try:
        return _look(attempt, head)
    except AttemptError as error:
        if error.kind not in SILENCES:
            raise
        return f"the forge to answer ({error.message})"


def _look(attempt: Attempt, head: str) -> str | None:
    pull = current_pull(attempt)
    if pull and pull.head != head:
        message = f"#{pull.number} moved from the pushed {head} to {pull.head}."
        raise AttemptError(ErrorKind.HEAD_MOVED, message)
    if not pull or pull.state is PullState.CLOSED:
        raise AttemptError(
            ErrorKind.PULL_CLOSED, f"{head[:12]} is pushed, but its pull request was closed."
        )
    if pull.state is PullState.MERGED:
        return None
    deferred = [check.name for check in attempt.evidence.verification.checks if check.deferred]
    ci = read_ci(attempt, pull, deferred)
    if ci.state is CiState.FAILED:
        names = some_of([check.name for check in ci.failed])
        raise AttemptError(ErrorKind.CI_FAILED, f"{head[:12]} is pushed, and fails in CI: {names}.")
    if ci.state is CiState.PENDING:
        return some_of(ci.pending) or "CI to report"
    # Gitea calls no draft mergeable, whatever its commits.
    return None if pull.mergeable or pull.draft else f"#{pull.number} to be mergeable"


def run(attempt: Attempt) -> None:
    repo = open_branch(attempt)
    assert repo.pushed_head
    is_current = repo.mirror.descends(repo.pushed_head, repo.base_head)
    is_overtaken = pushed_by_this_job(attempt, repo) and not is_current
    if is_overtaken or not adopt_integrated_work(attempt, repo):
        if is_current:
            return _nothing_to_push(attempt, f"already builds on {repo.base}")
        integration = Integration(attempt, repo)
        commit = integration.rebase()
        if commit == repo.base_head:
            return _nothing_to_push(attempt, f"has nothing that {repo.base} lacks")
        integration.verify(commit)
    publish(attempt, repo)
    if attempt.claim.parent is None:  # A `follow` does its own waiting.
        await_green(attempt)
    return None


def _nothing_to_push(attempt: Attempt, reason: str) -> None:
    attempt.log.note(f"{attempt.job.branch} {reason}, and was left as it is")
    attempt.outcome.result["no_change"] = True
