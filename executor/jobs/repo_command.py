"""`command` in a worktree: `argv`, then checks on the tree as it was left. Publishes nothing."""

from executor.attempt.checkout import find_checkpoint, prepare
from executor.attempt.context import Attempt
from executor.attempt.repository import open_repository, require_expected_head
from executor.attempt.verify import verify_as_left
from executor.model.errors import AttemptError, ErrorKind


def run(attempt: Attempt) -> None:
    repo, branch = open_repository(attempt), attempt.job.branch
    head = repo.pushed_head if branch else repo.base_head
    if head is None:
        raise AttemptError(ErrorKind.BASE_MISSING, f"The remote has no branch {branch}.")
    require_expected_head(attempt, branch or repo.base, head)
    checkout = prepare(attempt, repo, head, find_checkpoint(attempt, repo))
    checkout.work()
    verify_as_left(checkout)
