"""`resume`: continue a branch's checkpoint or, failing that, its pushed head."""

from executor.attempt.checkout import find_checkpoint, prepare
from executor.attempt.commit import commit_work
from executor.attempt.context import Attempt
from executor.attempt.publish import adopt_verified_work, publish, pushed_by_this_job
from executor.attempt.repository import Repository, open_repository, require_expected_head
from executor.attempt.verify import verify_commit
from executor.model.errors import AttemptError, ErrorKind


def run(attempt: Attempt) -> None:
    repo, branch = open_repository(attempt), attempt.job.branch
    pushed = repo.pushed_head
    if not pushed_by_this_job(attempt, repo):
        require_expected_head(attempt, branch, pushed)
    if adopt_verified_work(attempt, repo):
        _require_built_on(attempt, repo, attempt.evidence.end_head, pushed)
        return publish(attempt, repo)
    saved = find_checkpoint(attempt, repo)
    start = saved.head if saved else pushed
    if start is None:
        message = f"{branch} has no checkpoint on this host and is not on the remote."
        raise AttemptError(ErrorKind.NOTHING_TO_RESUME, message)
    _require_built_on(attempt, repo, start, pushed)
    checkout = prepare(attempt, repo, start, saved)
    checkout.work()
    commit = commit_work(checkout, must_contain=pushed)
    if commit is None:
        raise AttemptError(ErrorKind.NO_CHANGE)
    verify_commit(checkout, commit)
    return publish(attempt, repo)


def _require_built_on(
    attempt: Attempt, repo: Repository, work: str | None, pushed: str | None
) -> None:
    if work and pushed and not repo.mirror.descends(work, pushed):
        raise AttemptError(
            ErrorKind.HEAD_MOVED,
            f"{attempt.job.branch} is at {pushed} on the remote, and the saved work does not build "
            "on that. Publishing it would lose commits; merge the two by hand.",
        )
